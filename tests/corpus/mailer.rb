# A Ruby job runner.
require "erb"
require "json"
require "objspace"

TEMPLATE = ERB.new("<% rows.each do |row| %><li><%= row.to_json %></li><% end %>")
SENT = []
SCORES = {}

def render(number)
  rows = Array.new(10) { |i| { id: number + i, name: "user-#{i}" } }
  TEMPLATE.result(binding)
end

def deliver(number)
  SENT << render(number) * 120 # cause: ruby-strings
  SENT.last.bytesize
end

def score(number)
  render(number)
  SCORES[number] ||= Array.new(5000, number) # cause: ruby-memo
  ObjectSpace.memsize_of(SCORES[number])
end

def tick(name, number)
  return score(number) if name == "ruby-memo"
  return deliver(number) if name == "ruby-strings"

  deliver(number)
  SENT.shift while SENT.size > 100
  0
end

$stdout.sync = true
name = ARGV.fetch(0)
# Warm-up: the first garbage collection cycles resize the heap.
3000.times { |number| tick(name, number) } if name == "ruby"
leaked = 0
6000.times do |number|
  leaked += tick(name, number)
  puts "#{Process.pid} #{leaked}"
  sleep 0.05
end
