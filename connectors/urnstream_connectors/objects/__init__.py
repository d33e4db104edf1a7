"""Finding and fetching the objects of a bucket, which `files` then reads as it does any file."""
