"""Worker state, the tree, detectors and policy. Pure: no gRPC, SQL, asyncio or clock."""
