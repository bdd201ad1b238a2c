//! Formats quantities for people, with about three digits and a suitable unit.

/// "1,234,567".
pub fn thousands(number: f64) -> String {
    let mut text = format!("{number:.0}");
    for at in (1..text.len()).rev().skip(2).step_by(3) {
        text.insert(at, ',');
    }
    text
}

/// "28,800,000", "17.1", "0.00035".
pub fn number(value: f64) -> String {
    match value.abs() {
        f64::INFINITY => "∞".to_owned(),
        _ if value < 0.0 => format!("-{}", number(-value)),
        0.0 => "0".to_owned(),
        99.95..1e18 => thousands(value),
        1e-6..99.95 => {
            let decimals = (2.0 - value.log10().floor()) as usize;
            format!("{value:.decimals$}").trim_end_matches('0').trim_end_matches('.').to_owned()
        }
        _ => format!("{value:.2e}"),
    }
}

/// Formats `value` in the largest unit that it reaches. `units` rise, and each is a name, a size, and the smallest
/// number that is shown in that unit.
fn scaled(value: f64, units: &[(&str, f64, f64)]) -> String {
    let fitting = units.iter().rfind(|(_, size, least)| value >= size * least * 0.9995);
    let (unit, size, _) = fitting.unwrap_or(&units[0]);
    format!("{}{unit}", number(value / size))
}

fn decimal(value: f64, [one, kilo, mega, giga, tera]: [&str; 5]) -> String {
    scaled(value, &[(one, 1.0, 1.0), (kilo, 1e3, 1.0), (mega, 1e6, 1.0), (giga, 1e9, 1.0), (tera, 1e12, 1.0)])
}

/// "28.8M", for an axis.
pub fn compact(value: f64) -> String {
    decimal(value, ["", "k", "M", "G", "T"])
}

pub fn bytes(value: f64) -> String {
    decimal(value, [" B", " kB", " MB", " GB", " TB"])
}

pub fn bytes_per_second(value: f64) -> String {
    bytes(value) + "/s"
}

pub fn bits_per_second(value: f64) -> String {
    decimal(value, [" bit/s", " kbit/s", " Mbit/s", " Gbit/s", " Tbit/s"])
}

pub fn per_second(value: f64) -> String {
    number(value) + "/s"
}

/// "20 ms", "80 h". Infinity is "never".
pub fn time(seconds: f64) -> String {
    let units = [
        (" ns", 1e-9, 1.0),
        (" µs", 1e-6, 1.0),
        (" ms", 1e-3, 1.0),
        (" s", 1.0, 1.0),
        (" min", 60.0, 1.0),
        (" h", 3600.0, 1.0),
        (" days", 86_400.0, 4.0),
        (" years", 31_557_600.0, 2.0),
    ];
    match seconds {
        0.0 => "0 s".to_owned(),
        f64::INFINITY => "never".to_owned(),
        _ => scaled(seconds, &units),
    }
}

/// "3h07m": in its two largest units.
pub fn age(seconds: f64) -> String {
    match seconds as u64 {
        whole @ 0..60 => format!("{whole}s"),
        whole @ 60..3600 => format!("{}m{:02}s", whole / 60, whole % 60),
        whole @ 3600..86_400 => format!("{}h{:02}m", whole / 3600, whole / 60 % 60),
        whole => format!("{}d{:02}h", whole / 86_400, whole / 3600 % 24),
    }
}

/// "1.5 GiB", as the configuration gives sizes.
pub fn binary_bytes(bytes: u64) -> String {
    let unit = [(40, "TiB"), (30, "GiB"), (20, "MiB"), (10, "KiB")]
        .into_iter()
        .find(|(shift, _)| bytes >> shift > 0);
    unit.map_or(format!("{bytes} B"), |(shift, unit)| {
        format!("{:.1} {unit}", bytes as f64 / (1u64 << shift) as f64)
    })
}

/// "07:30", for seconds since midnight.
pub fn clock(seconds: f64) -> String {
    let minutes = (seconds / 60.0).round() as u64;
    format!("{:02}:{:02}", minutes / 60 % 24, minutes % 60)
}

/// "70%", for 0.7.
pub fn percent(fraction: f64) -> String {
    number(fraction * 100.0) + "%"
}

/// "1 session", "2.5 years".
pub fn count(value: f64, noun: &str) -> String {
    format!("{} {noun}{}", number(value), if value == 1.0 { "" } else { "s" })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn digits_are_grouped_in_threes() {
        let grouped = [0.0, 999.4, 999.6, 123_456.0, 1_234_567.0].map(thousands);
        assert_eq!(grouped, ["0", "999", "1,000", "123,456", "1,234,567"]);
    }

    #[test]
    fn a_value_that_rounds_up_moves_to_the_next_unit() {
        assert_eq!([0.0, 0.000_35, 9.999, 17.14, 99.96].map(number), ["0", "0.00035", "10", "17.1", "100"]);
        assert_eq!([999.0, 999.9, 1.25e12].map(bytes), ["999 B", "1 kB", "1.25 TB"]);
        assert_eq!([0.02, 59.99, 288_000.0, 604_800.0].map(time), ["20 ms", "1 min", "80 h", "7 days"]);
    }
}
