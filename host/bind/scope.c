/* Scopes free the tensors made while they are open. Each coroutine has its own stack of them. */
#include "bind/handle.h"

#define SCOPE_TYPE "rille.Scope"

typedef struct scope {
  rille_link tensors;
  struct scope *older; /* among the open scopes of all coroutines */
  lua_State *coroutine;
  bool is_open;
  bool is_exposed; /* a script may have stored its tensors, so only the collector may free them */
} scope;

/* A Lua state stays on one thread, and a thread has one state. */
static _Thread_local scope *newest;

static scope *innermost(scope *from, const lua_State *coroutine) {
  while (from != NULL && from->coroutine != coroutine) {
    from = from->older;
  }
  return from;
}

void rille_disown(rille_handle *handle) {
  rille_link *link = &handle->link;
  link->previous->next = link->next;
  link->next->previous = link->previous;
  *link = (rille_link){link, link};
}

static void give(scope *owner, rille_handle *handle) {
  rille_disown(handle);
  if (owner != NULL) {
    handle->link = (rille_link){owner->tensors.previous, &owner->tensors};
    handle->link.previous->next = owner->tensors.previous = &handle->link;
  }
}

void rille_adopt(lua_State *L, rille_handle *handle) {
  give(innermost(newest, L), handle);
}

static int scope_open(lua_State *L) {
  scope *self = lua_newuserdatauv(L, sizeof *self, 1);
  *self = (scope){.tensors = {&self->tensors, &self->tensors}, .coroutine = L};
  luaL_setmetatable(L, SCOPE_TYPE);
  lua_pushthread(L); /* keeps its address from being reused */
  lua_setiuservalue(L, -2, 1);
  self->is_open = true;
  self->older = newest;
  newest = self;
  return 1;
}

static void finish(scope *self, bool frees) {
  if (!self->is_open) {
    return;
  }
  scope **entry = &newest;
  while (*entry != self) {
    entry = &(*entry)->older;
  }
  *entry = self->older;
  self->is_open = false;
  while (self->tensors.next != &self->tensors) {
    rille_handle *handle = (rille_handle *)self->tensors.next;
    rille_disown(handle);
    if (frees) {
      rille_tensor_release(&handle->tensor);
    }
  }
}

static int scope_close(lua_State *L) {
  scope *self = luaL_checkudata(L, 1, SCOPE_TYPE);
  finish(self, !self->is_exposed);
  return 0;
}

/* A scope that was never closed must not free tensors at some moment of the collector's choice. */
static int scope_collect(lua_State *L) {
  finish(luaL_checkudata(L, 1, SCOPE_TYPE), false);
  return 0;
}

/* A tensor's scope is not recorded in it: the ring tells, and rings are short. */
static bool owns(const scope *self, const rille_handle *handle) {
  const rille_link *link = self->tensors.previous;
  while (link != &self->tensors && link != &handle->link) {
    link = link->previous;
  }
  return link == &handle->link;
}

static int scope_keep(lua_State *L) {
  const scope *self = luaL_checkudata(L, 1, SCOPE_TYPE);
  for (int index = 2; index <= lua_gettop(L); index++) {
    rille_handle *handle = luaL_testudata(L, index, RILLE_TENSOR_TYPE);
    if (handle != NULL && owns(self, handle)) {
      give(self->is_exposed ? NULL : innermost(self->older, self->coroutine), handle);
    }
  }
  return lua_gettop(L) - 1;
}

static int scope_expose(lua_State *L) {
  (void)L;
  for (scope *each = newest; each != NULL; each = each->older) {
    each->is_exposed = true;
  }
  return 0;
}

int rille_open_scope(lua_State *L) {
  static const luaL_Reg methods[] = {
      {"keep", scope_keep}, {"__close", scope_close}, {"__gc", scope_collect}, {NULL, NULL}};
  static const luaL_Reg functions[] = {
      {"open", scope_open}, {"expose", scope_expose}, {NULL, NULL}};
  rille_define_type(L, SCOPE_TYPE, methods);
  luaL_newlib(L, functions);
  return 1;
}
