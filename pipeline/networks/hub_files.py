from pipeline.networks.hub import read_hub_detector as read_hub_detector
