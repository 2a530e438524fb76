--- The older name of `tables.contains`, which scripts may use.
return require("rille.tables").contains
