"""What a model costs: parameters, multiply-adds, bytes on disk, latency and throughput."""

from ace_ray.counting import count_macs, count_params
from ace_ray.measuring.clocks import Patience
from ace_ray.measuring.speed import Speed, measure_latency, measure_speed
from ace_ray.shipping.saving import count_bytes

__all__ = [
    "Patience",
    "Speed",
    "count_bytes",
    "count_macs",
    "count_params",
    "measure_latency",
    "measure_speed",
]
