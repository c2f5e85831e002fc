"""The same app as replicas on Ray Serve. Ray reads its variables on import, so nothing here may."""
