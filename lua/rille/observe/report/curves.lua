local Records = require("rille.observe.records")

--- A run's metrics as curves of a bounded size. Neighbouring steps share a point, which keeps their
--- least and greatest values, so that no spike is lost.
---@class rille.observe.report.curves
local M = {}

local MOST_POINTS, MOST_CURVES = 600, 200

---@class rille.Curve
---@field key string
---@field last number The newest value, exactly.
---@field span integer How many values share a point.
---@field points number[][] Each is its last step, mean, least, greatest and count.

local function merge(point, step, mean, least, greatest, count)
  local total = point[5] + count
  point[1], point[2] = step, point[2] * (point[5] / total) + mean * (count / total)
  point[3], point[4], point[5] = math.min(point[3], least), math.max(point[4], greatest), total
end

---@param curve rille.Curve
local function add(curve, step, value)
  local points = curve.points
  curve.last = value
  if #points > 0 and points[#points][5] < curve.span then
    return merge(points[#points], step, value, value, value, 1)
  elseif #points == MOST_POINTS then
    curve.points, curve.span = {}, curve.span * 2
    for i = 2, #points, 2 do
      merge(points[i - 1], table.unpack(points[i]))
      curve.points[i // 2] = points[i - 1]
    end
  end
  table.insert(curve.points, { step, value, value, value, 1 })
end

--- A chart shows no more digits than these, and a point of one value needs no bounds.
local function shorten(point)
  local short = { point[1] }
  for i = 2, point[3] == point[4] and 2 or 4 do
    short[i] = tonumber(("%.6g"):format(point[i]))
  end
  return short
end

--- Reads a metrics.jsonl in one pass. A point is given as its step and mean, and then its bounds if
--- they differ.
---@param path string
---@return { curves: rille.Curve[], steps: integer, seconds: number, has_more: boolean }
function M.read(path)
  local records <close> = Records.open(path)
  local result, by_key = { curves = {}, steps = 0, seconds = 0, has_more = false }, {}
  local function take(key, value)
    if by_key[key] == nil and #result.curves == MOST_CURVES then
      result.has_more = true
      return
    elseif by_key[key] == nil then
      by_key[key] = { key = key, span = 1, points = {} }
      table.insert(result.curves, by_key[key])
    end
    add(by_key[key], result.steps, value)
    result.seconds = result.seconds + (key == "step_seconds" and value or 0)
  end
  for metrics in records.next, records do
    result.steps = metrics.step
    Records.each_number(metrics, take)
  end
  for _, curve in ipairs(result.curves) do
    for i, point in ipairs(curve.points) do
      curve.points[i] = shorten(point)
    end
  end
  return result
end

return M
