"""The page, driven in Chromium. As a package, these tests share a browser and then close it."""
