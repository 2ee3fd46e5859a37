"""fitd as a Python call, in this process or through a service.

`calls` turns a caller's arguments into a request, which an `Engine` answers: `local` here, and
`client` over HTTP. `results` wraps the reply.
"""
