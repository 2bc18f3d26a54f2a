"""`tenon serve`: models behind the KServe v2 HTTP protocol, with replicas on Ray Serve.

The command is the interface; nothing here is public. Only `_cluster` and `_deployment` use Ray.
"""
