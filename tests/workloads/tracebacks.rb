# frozen_string_literal: true

# For each line of input: leaks strings from many kinds of caller, and prints the traceback of each.

BLOCK_BYTES = 70_000
RETAINED = []
TRACEBACKS = []
C_METHODS = %w[each each_line map new times sort_by eval instance_exec call send].freeze

# Ruby lists a method that is written in C with its caller's line, and from 3.4 puts classes before names.
def record_traceback(block, locations)
  RETAINED << block
  frames = locations.reject { |frame| C_METHODS.include?(frame.base_label) && !frame.path.start_with?('<internal:') }
  TRACEBACKS << frames.map { |frame| "#{frame.label.sub(/[\w:]+[#.]/, '')} #{frame.path}:#{frame.lineno}" }.join(' < ')
  0
end

def leak(*)
  record_traceback('x' * (BLOCK_BYTES - 1), caller_locations(0))
end

class Basket
  def initialize
    leak
  end

  def größe
    [1, 2].map do
      leak
    end
  end

  def self.a_method_with_a_name_that_is_too_long_to_be_embedded
    raise ArgumentError
  rescue ArgumentError
    leak
  end

  define_method(:defined) { leak }
end

def recurse(depth)
  return leak if depth.zero?

  recurse(
    depth - 1
  ) + 1
end

eval("def long(n)\n#{"n += 1\nleak if n % 150 == 0\n" * 600}end", binding, 'generated.rb', 5)

def run
  20.times do
    Basket.new.größe
    Basket.a_method_with_a_name_that_is_too_long_to_be_embedded
    Basket.new.defined
    [1, 2].sort_by { |item| item + leak }
  end
  long(0)
  recurse(60)
  Fiber.new { recurse(3) }.resume
  Array.new(4) { Thread.new { 5.times { |depth| recurse(depth) } } }.each(&:join)
end

$stdout.sync = true
puts 'ready'
$stdin.each_line do
  run
  puts TRACEBACKS, 'done'
end
