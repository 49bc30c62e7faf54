// The daemon's folders: its state, its cache and the one around its default socket.
#pragma once

#include "base/error.h"

// Makes the folder and any missing parents, each for this user alone. One that is there is left as it is.
status folder_make(const char *path, struct error *error);

// Makes the state folder, or takes one of this user's and makes it private. It stays locked until *lock is
// closed or the process ends.
status folder_lock_state(const char *path, int *lock, struct error *error);

// Makes the folder that a socket is to lie in. It may be in /tmp, where someone else can get there first, so
// it must be this user's, private, and not a symbolic link.
status folder_make_for_socket(const char *socket_path, struct error *error);
