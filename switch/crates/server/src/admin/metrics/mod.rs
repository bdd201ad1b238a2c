//! Metrics for Prometheus, in its classic text format, which every collector reads and `promtool` can check.

mod backends;
mod catalogue;

use std::fmt;
use std::sync::Arc;

use matip_engine::{BOUNDS_MICROSECONDS, Histogram};
use prometheus_client::collector::Collector;
pub(super) use prometheus_client::encoding::prometheus_text::CONTENT_TYPE;
use prometheus_client::encoding::{
    DescriptorEncoder, EncodeCounterValue, EncodeGaugeValue, MetricEncoder, NoLabelSet, prometheus_text,
};
use prometheus_client::metrics::MetricType;
use prometheus_client::registry::Registry;

pub use self::catalogue::catalogue;
use super::Admin;
use super::status::{Status, StatusSample};

/// The metrics under one heading of docs/counters.md.
pub struct MetricGroup {
    pub title: &'static str,
    pub metrics: Vec<Metric>,
}

pub struct Metric {
    /// The full name, as Prometheus sees it.
    pub name: String,
    /// `counter`, `gauge` or `histogram`.
    pub kind: String,
    pub labels: &'static [&'static str],
    pub meaning: &'static str,
    metric_type: MetricType,
    write: Box<dyn Fn(&mut Series<'_>)>,
}

impl Metric {
    fn new(
        metric_type: MetricType,
        name: &str,
        labels: &'static [&'static str],
        meaning: &'static str,
        write: impl Fn(&mut Series<'_>) + 'static,
    ) -> Metric {
        let name = format!("matip_{name}{}", if metric_type == MetricType::Counter { "_total" } else { "" });
        let kind = metric_type.as_str().into();
        Metric { name, kind, labels, meaning, metric_type, write: Box::new(write) }
    }
}

/// Gives one metric the values to read, and takes its series. Encoding goes to a `String`, and so cannot fail.
struct Series<'a> {
    admin: &'a Admin,
    sample: &'a StatusSample,
    status: &'a Status,
    metric: &'a Metric,
    encoder: MetricEncoder<'a>,
}

impl Series<'_> {
    /// Adds one series. `values` has a value for each of the metric's labels.
    fn add(&mut self, values: &[&str], number: impl EncodeCounterValue + EncodeGaugeValue) {
        debug_assert_eq!(values.len(), self.metric.labels.len(), "{}", self.metric.name);
        let labels: Vec<_> = self.metric.labels.iter().copied().zip(values.iter().copied()).collect();
        let _ = self.encoder.encode_family(&labels).and_then(|mut series| match self.metric.metric_type {
            MetricType::Counter => series.encode_counter::<NoLabelSet, _, u64>(&number, None),
            _ => series.encode_gauge(&number),
        });
    }

    fn add_histogram(&mut self, histogram: &Histogram) {
        let bounds = BOUNDS_MICROSECONDS.map(|bound| bound as f64 / 1e6);
        let buckets: Vec<_> = bounds.into_iter().zip(histogram.counts).collect();
        let (sum, count) = (histogram.sum_microseconds as f64 / 1e6, histogram.counts.iter().sum());
        let _ = self.encoder.encode_histogram::<NoLabelSet>(sum, count, &buckets, None);
    }
}

/// Reads the whole catalogue from one sample.
struct SampleCollector(Arc<Admin>, Arc<StatusSample>);

impl Collector for SampleCollector {
    fn encode(&self, mut encoder: DescriptorEncoder<'_>) -> fmt::Result {
        let SampleCollector(admin, sample) = self;
        for metric in catalogue().iter().flat_map(|group| &group.metrics) {
            // The encoder appends `_total` to a counter's name itself.
            let name = metric.name.trim_end_matches("_total");
            let encoder = encoder.encode_descriptor(name, metric.meaning, None, metric.metric_type)?;
            (metric.write)(&mut Series { admin, sample, status: &sample.status, metric, encoder });
        }
        Ok(())
    }
}

impl fmt::Debug for SampleCollector {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("SampleCollector")
    }
}

pub(super) fn render(admin: Arc<Admin>, sample: Arc<StatusSample>) -> anyhow::Result<String> {
    let (mut registry, mut text) = (Registry::default(), String::new());
    registry.register_collector(Box::new(SampleCollector(admin, sample)));
    prometheus_text::encode(&mut text, &registry)?;
    // The encoder writes the lowest bound with an exponent, which Prometheus 2 would store as a different series.
    Ok(text.replace(r#"{le="5e-05"}"#, r#"{le="0.00005"}"#))
}
