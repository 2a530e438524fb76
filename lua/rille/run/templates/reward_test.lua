-- Run this file with rille.
local reward = dofile(rille.fs.parent(arg[0]) .. "/KEY.lua")

assert(reward({ text = "It is 12.", answer = "12", finish = "stop" }) == 1)
assert(reward({ text = "It is 123.", answer = "12", finish = "stop" }) == 0)
assert(reward({ text = "It is 12, or", answer = "12", finish = "length" }) == 0)
assert(reward({ text = "It is 12.", finish = "stop" }) == nil)
print("passed")
