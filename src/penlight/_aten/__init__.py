"""ATen's names and schemas over our ops, custom ops, and what dispatch modes and subclasses are shown."""
