"""Natural names. Small models tell them apart far better than `key_0` from `item_0`."""

ROOMS = (
    "hall kitchen study cellar attic library pantry garage bedroom bathroom gallery workshop nursery laundry "
    "chapel lounge office garden stable porch"
).split()
COLOURS = (
    "red blue green yellow black white purple orange pink brown grey silver golden bronze copper iron steel "
    "brass tin oak pine maple cedar birch walnut glass stone marble granite slate ivory amber jade ruby pearl "
    "coral crimson violet indigo teal olive scarlet lilac cream rusty mossy painted carved"
).split()
BOXES = ["crate", "chest", "basket", "barrel", "suitcase", "trunk"]
ITEMS = ["lantern", "compass", "violin", "teapot", "hammer", "candle", "mirror", "book"]
PRODUCTS = (
    "invoice report summary chart forecast budget schedule roster ledger receipt contract survey digest index "
    "backup manifest quote agenda"
).split()
PHANTOMS = ["shadow", "echo", "mirage", "rumour"]
"""What distractor noise shows. None of it exists."""
