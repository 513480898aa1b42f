# Otherwise the released file would take today's image, which has the same name.
services:
  server:
    image: reachbox-released
