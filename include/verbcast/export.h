/* Marks the symbols that the shared library exports. */
#ifndef VERBCAST_EXPORT_H
#define VERBCAST_EXPORT_H

#define VERBCAST_API __attribute__((visibility("default")))

#endif
