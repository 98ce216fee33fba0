# frozen_string_literal: true

module GrKernel
  # Keeps one of the runtime's objects alive. `reference` is how a request names it.
  Handle = Struct.new(:connection, :reference, :functions) do
    def encode(encoder)
      unless connection.equal?(encoder.connection)
        [connection, encoder.connection].each(&:check_open) # Only one can be open.
      end
      encoder << reference
    end
  end

  # Makes objects for new handles, and releases those of the objects that have been collected.
  class Handles
    COLLECTION_BYTES = 256 << 20

    attr_reader :root

    def initialize(connection)
      @connection = connection
      @released = []
      @new_bytes = 0
      @newest_memory = -1
      @root = Handle.new(connection, ["h", 0].pack("aL<"), {})
    end

    def object(number, _class_name, traits, *)
      return CU if number.zero?

      kind = traits.include?("k") ? Kernel : traits.match?(/[se]/) ? Collection : Remote
      kind.new(handle(number), traits)
    end

    def array(number, *description)
      layout = Layout.new(*description.first(7))
      if layout.memory.nil? || layout.memory > @newest_memory # Views take no room.
        @new_bytes += layout.size * (TYPES[layout.dtype]&.bytes || 8)
        @newest_memory = layout.memory || @newest_memory
      end
      DeviceArray.new(handle(number), layout)
    end

    # An `X` frame, or nil.
    def take_releases
      if @new_bytes >= COLLECTION_BYTES # The collector cannot see how large the arrays are.
        @new_bytes = 0
        GC.start
      end
      return if @released.empty?

      numbers = @released.shift(@released.size)
      [4 * numbers.size, "X"].pack("L<a") << numbers.pack("L<*")
    end

    private

    def handle(number)
      Handle.new(@connection, ["h", number].pack("aL<")).tap do |handle|
        ObjectSpace.define_finalizer(handle, releaser(number))
      end
    end

    # Apart from `handle`, so that it does not keep what it waits for.
    def releaser(number) = proc { @released << number }
  end

  private_constant :Handle, :Handles
end
