"""A user's own data, from the forms in which people hold them to checked arrays."""
