"""The pages. They only read. To change something, their script calls the API."""
