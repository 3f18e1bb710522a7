"""The character model that `penlight demo` trains. It uses the public API only."""
