---@meta rille.home

--- The folder that holds rille's lua/, pipelines/, features/ and configs/.
---@type string
local home = ""

return home
