from prometheus_client.parser import text_string_to_metric_families

from roundabout_sidecar.engine.stats import EngineStats


def samples(text):
    """Values by name without the prefix, then label values in the order of the labels' names."""
    return {
        " ".join(
            [sample.name.removeprefix("roundabout_"), *dict(sorted(sample.labels.items())).values()]
        ): sample.value
        for family in text_string_to_metric_families(text)
        for sample in family.samples
    }


def quiet_vitals(**changes):
    numbers = ("stuck", "streams", "monitors", "commit_failures", "database_bytes", "wal_bytes")
    quiet = {"workers": {}, "receipts": {}, "storage_ok": True, **dict.fromkeys(numbers, 0)}
    return EngineStats(**quiet | changes)
