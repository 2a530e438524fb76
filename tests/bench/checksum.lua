-- A reward that varies in every group, so that no trainer can skip work.
return function(sample)
  local sum = 0
  for _, id in ipairs(sample.ids) do
    sum = sum + id
  end
  return sum % 1000 / 1000
end
