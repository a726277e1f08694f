"""The work behind TokenService's methods: no HTTP and no SQL."""
