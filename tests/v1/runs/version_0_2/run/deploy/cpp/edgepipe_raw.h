// A model whose outputs have no decoding in C++.
#ifndef EDGEPIPE_RAW_H
#define EDGEPIPE_RAW_H

#include "edgepipe_core.h"

namespace edgepipe {
namespace detail {

struct RawKind : KindBase {};

}  // namespace detail
}  // namespace edgepipe

#endif  // EDGEPIPE_RAW_H
