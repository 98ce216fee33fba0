# frozen_string_literal: true

module GrKernel
  # The pages of arrays that element loops read and write, between two requests.
  class Pages
    PAGE_BYTES = 16 << 10
    MAX_PAGES = 4096

    Page = Struct.new(:bytes, :changed_from, :changed_to)

    def initialize(connection)
      @connection = connection
      @by_memory = {}
      @count = 0
    end

    # The element at this byte of a memory; nil if Python must be asked.
    def load(memory, start, type)
      page = find(memory, start) or return
      type.load(page.bytes, start % PAGE_BYTES)
    end

    # Whether it could store the element.
    def store(memory, start, packed)
      page = find(memory, start) or return false
      at = start % PAGE_BYTES
      size = packed.bytesize
      page.changed_from = at if at < page.changed_from
      page.changed_to = at + size if at + size > page.changed_to
      page.bytes[at, size] = packed
      true
    end

    def flush
      return if @by_memory.empty?

      @by_memory.each do |memory, pages|
        pages.each do |number, page|
          from = page.changed_from
          next if from >= page.changed_to

          @connection.write(memory, number * PAGE_BYTES + from, page.bytes.byteslice(from...page.changed_to))
        end
      end
      @by_memory = {}
      @count = 0
    end

    private

    def find(memory, start)
      number = start / PAGE_BYTES
      @by_memory[memory]&.[](number) || fetch(memory, number)
    end

    def fetch(memory, number)
      flush if @count >= MAX_PAGES
      bytes = @connection.read(memory, number * PAGE_BYTES, PAGE_BYTES) or return
      @count += 1
      (@by_memory[memory] ||= {})[number] = Page.new(bytes, PAGE_BYTES, 0)
    end
  end

  private_constant :Pages
end
