literal_enums: true
content_type_overrides:
  image/png: application/octet-stream
  image/svg+xml: application/octet-stream
post_hooks: []
