//! Renders the rows over distance as Markdown tables.

use matip_common::units::thousands;
use matip_lab::bench::wan::WanTrial;
use matip_lab::report::markdown::table;

use super::WanSeries;

/// The lowest and the highest value of a figure over the repeats.
fn spread(series: &WanSeries, figure: fn(&WanTrial) -> Option<f64>, show: fn(f64) -> String) -> String {
    let values = || series.trials.iter().filter_map(figure);
    format!("{} to {}", show(values().fold(f64::INFINITY, f64::min)), show(values().fold(0.0, f64::max)))
}

pub fn percent(share: f64) -> String {
    format!("{:.1}%", 100.0 * share)
}

pub fn rates(all: &[WanSeries]) -> String {
    let row = |pair: [&WanSeries; 2]| {
        let [xdp, kernel] = pair.map(|series| thousands(series.median().messages_per_second));
        let [xdp_spread, kernel_spread] =
            pair.map(|series| spread(series, |trial| Some(trial.messages_per_second), thousands));
        [
            pair[0].row.name.to_owned(),
            xdp,
            xdp_spread,
            kernel,
            kernel_spread,
            format!("{:.2}", super::ratio(pair).value),
        ]
    };
    let head = ["Workload", "xdp, messages/s", "Spread", "kernel, messages/s", "Spread", "xdp / kernel"];
    table(head, 1, super::pairs(all).map(row))
}

pub fn fairness(all: &[WanSeries]) -> String {
    let megabits = |bits: f64| format!("{:.2}", bits / 1e6);
    let row = |series: &WanSeries| {
        let median = series.median();
        Some([
            series.subject.to_string(),
            megabits(median.bits_per_second),
            megabits(median.bulk_flow_bits_per_second?),
            percent(median.share()?),
            spread(series, WanTrial::share, percent),
        ])
    };
    let head = ["Subject", "Session, Mbit/s", "Linux flow, Mbit/s", "Session's share", "Spread"];
    table(head, 1, all.iter().filter_map(row))
}
