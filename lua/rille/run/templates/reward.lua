--- Scores one completion: 1 if it ends by itself and has the answer as a word, else 0.
--- A sample has `text`, `ids`, `finish` ("stop" or "length"), `answer` and `row`.
---@param sample table
---@return number? reward Nil if the sample cannot be scored.
return function(sample)
  if sample.answer == nil then
    return nil
  end
  for word in sample.text:gmatch("%S+") do
    if word:gsub("[.,!?]+$", "") == tostring(sample.answer) then
      return sample.finish == "stop" and 1 or 0
    end
  end
  return 0
end
