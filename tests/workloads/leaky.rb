# Usage: leaky.rb DUMP GENERATIONS [untraced]. Tests depend on the line numbers.
require "objspace"

class Session; end
ObjectSpace.trace_object_allocations_start unless ARGV[2]
POOL = Array.new(50_000) { +"pooled" }
kept = []
recent = []
ARGV[1].to_i.times do
  300.times { kept << +"kept" }
  recent = recent.last(200) + Array.new(100) { Session.new }
  1000.times { |i| "garbage #{i}" }
  GC.start
end
EDGE_CASES = [Class.new(Session).new, eval("Object.new", nil, "odd \"name\" \\ é.rb")]
GC.start

# The reference value for the importer's byte count.
File.open(ARGV[0], "w") { |file| ObjectSpace.dump_all(output: file) }
puts kept.sum { |text| ObjectSpace.memsize_of(text) }
