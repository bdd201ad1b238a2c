//! Prints the results as a Markdown table, each row as soon as it is measured.

use crate::cost::Cost;

/// A row that later rows can be compared with.
#[derive(Clone, Copy)]
pub struct Row {
    number: usize,
    cost: Cost,
}

pub struct Table {
    /// The feature that the next rows belong to.
    pub feature: String,
    rows: usize,
}

impl Table {
    pub fn begin() -> Table {
        println!(
            "| Row | Feature | Input | One run | Unit | µs a unit | Switch's CPU | Command's CPU | Against |"
        );
        println!("|---:|---|---|---:|---|---:|---:|---:|---|");
        Table { feature: "plain".into(), rows: 0 }
    }

    /// Prints a row, with its time for one unit as a multiple of the `reference`'s.
    pub fn add(&mut self, input: &str, unit: &str, cost: Cost, reference: Option<Row>) -> Row {
        self.rows += 1;
        let ratio = |row: Row| cost.per_unit(cost.wall) / row.cost.per_unit(row.cost.wall);
        let against = reference.map(|row| format!("{}x row {}", rounded(ratio(row)), row.number));
        let times = [cost.wall, cost.switch_cpu, cost.command_cpu]
            .map(|time| if time.is_zero() { String::new() } else { rounded(cost.per_unit(time)) });
        let run = rounded(cost.wall.as_secs_f64() * 1e3 / f64::from(cost.runs));
        let (times, against) = (times.join(" | "), against.unwrap_or_default());
        println!("| {} | {} | {input} | {run} ms | {unit} | {times} | {against} |", self.rows, self.feature);
        Row { number: self.rows, cost }
    }
}

fn rounded(value: f64) -> String {
    match value {
        ..0.1 => format!("{value:.3}"),
        ..10.0 => format!("{value:.2}"),
        ..100.0 => format!("{value:.1}"),
        _ => grouped(value.round() as u64),
    }
}

pub fn grouped(number: u64) -> String {
    match number / 1000 {
        0 => number.to_string(),
        thousands => format!("{},{:03}", grouped(thousands), number % 1000),
    }
}
