"""Arrays that belong to other libraries, or are lent to them."""
