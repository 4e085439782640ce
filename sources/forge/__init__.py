"""What every forge shares. A forge supplies its `Endpoints`, and turns its objects into those of `payloads`."""
