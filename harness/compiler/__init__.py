"""NVRTC, its report and its cache. Nothing here touches the driver, so all of it runs anywhere."""
