; The native code that all kernels share: the worker's loop, calls to Python, and the slow path
; of memory accesses. `support.py` fills in the offsets and constants of `workspace.py`, and
; expands two shorthands:
;   %x = GET Struct.field %pointer      loads an i64 field
;   SET Struct.field %pointer, value    stores one

declare ptr @PyEval_SaveThread()
declare void @PyEval_RestoreThread(ptr)
declare ptr @PyObject_CallNoArgs(ptr)
declare void @Py_DecRef(ptr)
declare i32 @_setjmp(ptr) returns_twice
declare void @_longjmp(ptr, i32) noreturn
declare i32 @clock_gettime(i32, ptr)
declare ptr @memcpy(ptr, ptr, i64)
declare i64 @llvm.cttz.i64(i64, i1)
declare i64 @llvm.ctlz.i64(i64, i1)

; Start a launch, and work on it. Called with the GIL held, as `work` is.
define void @lead(ptr %self, i64 %plan, i64 %arguments) nounwind {
  SET Header.plan %self, %plan
  SET Header.arguments %self, %arguments
  %plan.pointer = inttoptr i64 %plan to ptr
  %first = GET LaunchPlan.first_block %plan.pointer
  SET Header.next_block %self, %first
  SET Header.stop %self, 0
  call void @work(ptr %self, ptr %self)
  ret void
}

; Run thread blocks of the leader's launch until none is left. If Python raises, it returns at once
; with the exception set.
define void @work(ptr %self, ptr %leader) nounwind noinline {
  %leader.address = ptrtoint ptr %leader to i64
  SET Header.leader %self, %leader.address
  %plan = GET Header.plan %leader
  SET Header.plan %self, %plan
  %arguments = GET Header.arguments %leader
  SET Header.arguments %self, %arguments
  SET Header.heap %self, 0
  SET Header.sanitizer %self, 0
  SET Header.origins %self, 0
  SET Header.completion %self, 0
  SET Header.observer %self, 0
  SET Header.rank %self, 0
  SET Header.starved %self, 0
  SET Header.deadline %self, 0
  SET Header.budget %self, $BUDGET
  %state = call ptr @PyEval_SaveThread()
  %state.address = ptrtoint ptr %state to i64
  SET Header.thread_state %self, %state.address
  %escape = getelementptr i8, ptr %self, i64 $Header.escape
  %escaped = call i32 @_setjmp(ptr %escape) returns_twice
  %first.time = icmp eq i32 %escaped, 0
  br i1 %first.time, label %run, label %done
run:
  call void @run_blocks(ptr %self, ptr %leader, i64 %plan)
  br label %done
done:
  call void @PyEval_RestoreThread(ptr %state)
  ret void
}

; Each claim takes a share of what is left, so claims are few and the last ones are small.
define internal void @run_blocks(ptr %self, ptr %leader, i64 %plan.address) nounwind noinline {
  %plan = inttoptr i64 %plan.address to ptr
  %blocks = GET LaunchPlan.blocks %plan
  %shares = GET LaunchPlan.shares %plan
  %code.address = GET LaunchPlan.code %plan
  %code = inttoptr i64 %code.address to ptr
  %counter = getelementptr i8, ptr %leader, i64 $Header.next_block
  br label %look
look:
  %first = load atomic i64, ptr %counter monotonic, align 8
  %left = sub i64 %blocks, %first
  %none = icmp eq i64 %left, 0
  br i1 %none, label %done, label %claim
claim:
  %others = sub i64 %left, 1
  %extra = udiv i64 %others, %shares
  %last = add i64 %first, %extra
  %end = add i64 %last, 1
  %exchange = cmpxchg ptr %counter, i64 %first, i64 %end monotonic monotonic
  %claimed = extractvalue { i64, i1 } %exchange, 1
  br i1 %claimed, label %run, label %look
run:
  call void %code(ptr %self, i64 %first, i64 %end)
  br label %look
done:
  ret void
}

define internal void @escape(ptr %self) nounwind noreturn {
  %escape = getelementptr i8, ptr %self, i64 $Header.escape
  call void @_longjmp(ptr %escape, i32 1)
  unreachable
}

; Call the worker's Python object. If it raises, stop the launch and leave the kernel.
define void @ask_python(ptr %self, i64 %request, i64 %site, i64 %mask) nounwind noinline {
  SET Header.request %self, %request
  SET Header.site %self, %site
  SET Header.mask %self, %mask
  %state.address = GET Header.thread_state %self
  %state = inttoptr i64 %state.address to ptr
  %host.address = GET Header.host %self
  %host = inttoptr i64 %host.address to ptr
  call void @PyEval_RestoreThread(ptr %state)
  %answer = call ptr @PyObject_CallNoArgs(ptr %host)
  call void @Py_DecRef(ptr %answer)
  %same.state = call ptr @PyEval_SaveThread()
  %raised = icmp eq ptr %answer, null
  br i1 %raised, label %stop, label %done
stop:
  %leader.address = GET Header.leader %self
  %leader = inttoptr i64 %leader.address to ptr
  SET Header.stop %leader, 1
  call void @escape(ptr %self)
  unreachable
done:
  ret void
}

define i64 @nanoseconds(i32 %clock) nounwind noinline {
  %time = alloca [2 x i64]
  %status = call i32 @clock_gettime(i32 %clock, ptr %time)
  %seconds = load i64, ptr %time
  %fraction.place = getelementptr i64, ptr %time, i64 1
  %fraction = load i64, ptr %fraction.place
  %whole = mul i64 %seconds, 1000000000
  %total = add i64 %whole, %fraction
  ret i64 %total
}

; A kernel calls this when it has spent its budget of instructions. Returns a new budget.
define i64 @check_in(ptr %self) nounwind {
  %leader.address = GET Header.leader %self
  %leader = inttoptr i64 %leader.address to ptr
  %stop = GET Header.stop %leader
  %stopped = icmp ne i64 %stop, 0
  br i1 %stopped, label %leave, label %look
leave:
  call void @escape(ptr %self)
  unreachable
look:
  %now = call i64 @nanoseconds(i32 $CLOCK)
  %deadline = GET Header.deadline %self
  %late = icmp uge i64 %now, %deadline
  %leading = icmp eq ptr %self, %leader
  %due = and i1 %late, %leading
  br i1 %due, label %tick, label %done
tick:
  %next = add i64 %now, $TICK_NANOSECONDS
  SET Header.deadline %self, %next
  call void @ask_python(ptr %self, i64 $Request.TICK, i64 0, i64 0)
  br label %done
done:
  ret i64 $BUDGET
}

; A round of the thread block ended with lanes that spin.
define void @stall(ptr %self) nounwind {
  %before = GET Header.patience %self
  %patience = sub i64 %before, 1
  SET Header.patience %self, %patience
  %spent = icmp eq i64 %patience, 0
  br i1 %spent, label %report, label %done
report:
  call void @ask_python(ptr %self, i64 $Request.STALL, i64 0, i64 0)
  %budget = call i64 @check_in(ptr %self)
  br label %done
done:
  ret void
}

define internal i1 @within(i64 %base, i64 %size, i64 %address, i64 %bytes) alwaysinline {
  %distance = sub i64 %address, %base
  %starts.inside = icmp ult i64 %distance, %size
  %room = sub i64 %size, %distance
  %ends.inside = icmp ule i64 %bytes, %room
  %inside = and i1 %starts.inside, %ends.inside
  ret i1 %inside
}

define internal i1 @allows(ptr %region, i64 %use, i64 %address, i64 %bytes) noinline {
  %base = GET RegionRecord.base %region
  %readable = GET RegionRecord.readable %region
  %writable = GET RegionRecord.writable %region
  %reading = icmp eq i64 %use, $Use.READ
  %size = select i1 %reading, i64 %readable, i64 %writable
  %inside = call i1 @within(i64 %base, i64 %size, i64 %address, i64 %bytes)
  ret i1 %inside
}

define internal ptr @region_at(ptr %self, i64 %index) alwaysinline {
  %table.address = GET Header.regions %self
  %table = inttoptr i64 %table.address to ptr
  %region = getelementptr [$RegionRecord x i8], ptr %table, i64 %index
  ret ptr %region
}

define internal ptr @region_of(ptr %self, ptr %site) alwaysinline {
  %first = GET SiteRecord.region %site
  %is.shared = GET SiteRecord.is_shared %site
  %rank = GET Header.rank %self
  %further = mul i64 %rank, %is.shared
  %index = add i64 %first, %further
  %region = call ptr @region_at(ptr %self, i64 %index)
  ret ptr %region
}

; Find the region for an address, among the launch's own and then in the heap. Copy it to %cache.
define internal i1 @look_up(ptr %self, ptr %cache, i64 %use, i64 %address, i64 %bytes) noinline {
entry:
  %count = GET Header.searched_regions %self
  br label %own
own:
  %index = phi i64 [0, %entry], [%next, %miss]
  %region = call ptr @region_at(ptr %self, i64 %index)
  %hit = call i1 @allows(ptr %region, i64 %use, i64 %address, i64 %bytes)
  br i1 %hit, label %found, label %miss
found:
  %copied = call ptr @memcpy(ptr %cache, ptr %region, i64 $RegionRecord)
  ret i1 true
miss:
  %next = add i64 %index, 1
  %more = icmp ult i64 %next, %count
  br i1 %more, label %own, label %elsewhere
elsewhere:
  %known = GET Header.heap %self
  %unknown = icmp eq i64 %known, 0
  br i1 %unknown, label %fetch, label %search
fetch:
  call void @ask_python(ptr %self, i64 $Request.HEAP, i64 0, i64 0)
  br label %search
search:
  %heap = GET Header.heap %self
  %rows = GET Header.heap_rows %self
  %in.heap = call i1 @search(i64 %heap, i64 %rows, ptr %cache, i64 %address, i64 %bytes)
  br i1 %in.heap, label %present, label %last.resort
present:
  ret i1 true
last.resort:
  %mallocs = GET Header.mallocs %self
  %count.address = GET Header.malloc_rows %self
  %count.place = inttoptr i64 %count.address to ptr
  %blocks = load i64, ptr %count.place
  %in.block = call i1 @search(i64 %mallocs, i64 %blocks, ptr %cache, i64 %address, i64 %bytes)
  ret i1 %in.block
}

; The same, in a sorted table of (address, size).
define internal i1 @search(i64 %table, i64 %rows, ptr %cache, i64 %address, i64 %bytes) noinline {
entry:
  %heap = inttoptr i64 %table to ptr
  br label %halve
halve:
  %low = phi i64 [0, %entry], [%new.low, %compare]
  %high = phi i64 [%rows, %entry], [%new.high, %compare]
  %empty = icmp uge i64 %low, %high
  br i1 %empty, label %absent, label %probe
probe:
  %sum = add i64 %low, %high
  %middle = lshr i64 %sum, 1
  %base.place = getelementptr [2 x i64], ptr %heap, i64 %middle, i64 0
  %size.place = getelementptr [2 x i64], ptr %heap, i64 %middle, i64 1
  %base = load i64, ptr %base.place
  %size = load i64, ptr %size.place
  %inside = call i1 @within(i64 %base, i64 %size, i64 %address, i64 %bytes)
  br i1 %inside, label %present, label %compare
compare:
  %below = icmp ult i64 %address, %base
  %above.middle = add i64 %middle, 1
  %new.low = select i1 %below, i64 %low, i64 %above.middle
  %new.high = select i1 %below, i64 %middle, i64 %high
  br label %halve
present:
  SET RegionRecord.base %cache, %base
  SET RegionRecord.readable %cache, %size
  SET RegionRecord.writable %cache, %size
  ret i1 true
absent:
  ret i1 false
}

; Check the address of each active lane, and fault on the first that is bad.
define void @resolve(ptr %self, ptr %site, i64 %mask) nounwind noinline {
entry:
  %bytes = GET SiteRecord.bytes %site
  %use = GET SiteRecord.use %site
  %has.region = GET SiteRecord.is_known %site
  %region = call ptr @region_of(ptr %self, ptr %site)
  %local.bytes = GET Header.local_bytes %self
  %addresses = getelementptr i8, ptr %self, i64 $Header.addresses
  %low.bits = sub i64 %bytes, 1
  %zones = GET Header.red_zones %self
  %zone.rows = GET Header.red_zone_rows %self
  %has.zones = icmp ne i64 %zone.rows, 0
  %zone = alloca [$RegionRecord x i8], align 8
  br label %each
each:
  %lanes = phi i64 [%mask, %entry], [%rest, %good]
  %lane = call i64 @llvm.cttz.i64(i64 %lanes, i1 true)
  %place = getelementptr i64, ptr %addresses, i64 %lane
  %address = load i64, ptr %place
  %is.local = call i1 @within(i64 $LOCAL_WINDOW, i64 %local.bytes, i64 %address, i64 %bytes)
  %is.atomic = icmp eq i64 %use, $Use.ATOMIC
  %local.atomic = and i1 %is.local, %is.atomic
  %excess = and i64 %address, %low.bits
  %misaligned = icmp ne i64 %excess, 0
  %illegal = or i1 %misaligned, %local.atomic
  br i1 %illegal, label %bad, label %aligned
aligned:
  br i1 %has.zones, label %zoned, label %legal
zoned:
  %in.zone = call i1 @search(i64 %zones, i64 %zone.rows, ptr %zone, i64 %address, i64 1)
  br i1 %in.zone, label %bad, label %legal
legal:
  %hit = call i1 @allows(ptr %region, i64 %use, i64 %address, i64 %bytes)
  br i1 %hit, label %good, label %missed
missed:
  %is.bound = icmp ne i64 %has.region, 0
  br i1 %is.bound, label %bad, label %look.up
look.up:
  br i1 %is.local, label %good, label %search
search:
  %found = call i1 @look_up(ptr %self, ptr %region, i64 %use, i64 %address, i64 %bytes)
  br i1 %found, label %good, label %bad
bad:
  %number = GET SiteRecord.number %site
  call void @ask_python(ptr %self, i64 $Request.MEMORY_FAULT, i64 %number, i64 %lanes)
  unreachable
good:
  %fewer = sub i64 %lanes, 1
  %rest = and i64 %lanes, %fewer
  %more = icmp ne i64 %rest, 0
  br i1 %more, label %each, label %done
done:
  ret void
}

; Copy between memory and the header's data, in the direction of the site's use.
define internal void @copy(ptr %self, ptr %site, i64 %address, i64 %offset, i64 %bytes) noinline {
  %use = GET SiteRecord.use %site
  %reading = icmp eq i64 %use, $Use.READ
  %memory = inttoptr i64 %address to ptr
  %data = getelementptr i8, ptr %self, i64 $Header.data
  %own = getelementptr i8, ptr %data, i64 %offset
  %to = select i1 %reading, ptr %own, ptr %memory
  %from = select i1 %reading, ptr %memory, ptr %own
  %copied = call ptr @memcpy(ptr %to, ptr %from, i64 %bytes)
  ret void
}

; Check each active lane's address, then move its bytes. The data holds one lane after another.
define void @transfer(ptr %self, ptr %site, i64 %mask) nounwind noinline {
entry:
  call void @resolve(ptr %self, ptr %site, i64 %mask)
  %bytes = GET SiteRecord.bytes %site
  %addresses = getelementptr i8, ptr %self, i64 $Header.addresses
  %local = GET Header.local %self
  %width = GET Header.width %self
  %is.small = icmp ult i64 %bytes, 4
  %piece = select i1 %is.small, i64 %bytes, i64 4
  br label %each
each:
  %lanes = phi i64 [%mask, %entry], [%rest, %moved]
  %lane = call i64 @llvm.cttz.i64(i64 %lanes, i1 true)
  %place = getelementptr i64, ptr %addresses, i64 %lane
  %address = load i64, ptr %place
  %offset = mul i64 %lane, %bytes
  %local.offset = sub i64 %address, $LOCAL_WINDOW
  %is.local = icmp ult i64 %local.offset, 4294967296
  br i1 %is.local, label %word, label %plain
plain:
  call void @copy(ptr %self, ptr %site, i64 %address, i64 %offset, i64 %bytes)
  br label %moved
word:                                   ; local memory interleaves the lanes' words
  %done.bytes = phi i64 [0, %each], [%next.bytes, %word]
  %at = add i64 %local.offset, %done.bytes
  %word.start = and i64 %at, -4
  %row = mul i64 %word.start, %width
  %column = shl i64 %lane, 2
  %byte = and i64 %at, 3
  %in.row = or i64 %column, %byte
  %in.group = add i64 %row, %in.row
  %word.address = add i64 %local, %in.group
  %word.offset = add i64 %offset, %done.bytes
  call void @copy(ptr %self, ptr %site, i64 %word.address, i64 %word.offset, i64 %piece)
  %next.bytes = add i64 %done.bytes, 4
  %more.words = icmp ult i64 %next.bytes, %bytes
  br i1 %more.words, label %word, label %moved
moved:
  %fewer = sub i64 %lanes, 1
  %rest = and i64 %lanes, %fewer
  %more = icmp ne i64 %rest, 0
  br i1 %more, label %each, label %done
done:
  ret void
}

; Write out the addresses of a strided access, up to its last active lane.
define internal void @spell_out(ptr %self, ptr %site, i64 %mask, i64 %first, i64 %last.unwrapped) noinline {
entry:
  %stride = GET SiteRecord.stride %site
  %jump = GET SiteRecord.jump %site
  %addresses = getelementptr i8, ptr %self, i64 $Header.addresses
  br label %each
each:
  %lane = phi i64 [0, %entry], [%next.lane, %each]
  %linear = phi i64 [%first, %entry], [%next.linear, %each]
  %wrapped = icmp ugt i64 %lane, %last.unwrapped
  %correction = select i1 %wrapped, i64 %jump, i64 0
  %address = add i64 %linear, %correction
  %place = getelementptr i64, ptr %addresses, i64 %lane
  store i64 %address, ptr %place
  %next.lane = add i64 %lane, 1
  %next.linear = add i64 %linear, %stride
  %ahead = lshr i64 %mask, %lane
  %more = icmp ugt i64 %ahead, 1
  br i1 %more, label %each, label %done
done:
  ret void
}

define void @resolve_strided(ptr %self, ptr %site, i64 %mask, i64 %first, i64 %last.unwrapped) nounwind {
  call void @spell_out(ptr %self, ptr %site, i64 %mask, i64 %first, i64 %last.unwrapped)
  call void @resolve(ptr %self, ptr %site, i64 %mask)
  ret void
}

; The usual reason to be here is a group at the edge of an array, whose active lanes are
; neighbours and all in bounds. That is one copy.
define void @transfer_strided(ptr %self, ptr %site, i64 %mask, i64 %first, i64 %last.unwrapped) nounwind {
  %bytes = GET SiteRecord.bytes %site
  %stride = GET SiteRecord.stride %site
  %use = GET SiteRecord.use %site
  %region = call ptr @region_of(ptr %self, ptr %site)
  %low = call i64 @llvm.cttz.i64(i64 %mask, i1 true)
  %leading = call i64 @llvm.ctlz.i64(i64 %mask, i1 true)
  %high = sub i64 63, %leading
  %run = lshr i64 %mask, %low
  %run.end = add i64 %run, 1
  %holes = and i64 %run, %run.end
  %offset = mul i64 %low, %bytes
  %start = add i64 %first, %offset
  %apart = sub i64 %high, %low
  %count = add i64 %apart, 1
  %length = mul i64 %count, %bytes
  %low.bits = sub i64 %bytes, 1
  %excess = and i64 %start, %low.bits
  %gaps = xor i64 %stride, %bytes
  %untidy = or i64 %holes, %excess
  %irregular = or i64 %untidy, %gaps
  %regular = icmp eq i64 %irregular, 0
  %unwrapped = icmp ule i64 %high, %last.unwrapped
  %inside = call i1 @allows(ptr %region, i64 %use, i64 %start, i64 %length)
  %contiguous = and i1 %regular, %unwrapped
  %simple = and i1 %contiguous, %inside
  br i1 %simple, label %at.once, label %by.lane
at.once:
  call void @copy(ptr %self, ptr %site, i64 %start, i64 %offset, i64 %length)
  ret void
by.lane:
  call void @spell_out(ptr %self, ptr %site, i64 %mask, i64 %first, i64 %last.unwrapped)
  call void @transfer(ptr %self, ptr %site, i64 %mask)
  ret void
}
