"""A seeded model of random histories of agents, users and crashes, on a real server. The oracle is git itself."""
