"""The fields that callers send and the replies they get. Python, HTTP and the OpenAPI document share these."""
