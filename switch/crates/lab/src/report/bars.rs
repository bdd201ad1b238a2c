//! Groups of horizontal bars, as SVG.

use super::svg;
use super::svg::{LINE, MARGIN, WIDTH};

const LONGEST_LABEL: usize = 34;
const GAP: f64 = 8.0;

pub struct Group {
    pub title: String,
    pub bars: Vec<Bar>,
    /// A value that a line marks. The groups that have one share a scale.
    pub limit: Option<f64>,
}

pub struct Bar {
    pub label: String,
    pub value: f64,
    /// The lowest and the highest repeat.
    pub spread: Option<(f64, f64)>,
    pub caption: String,
    pub colour: &'static str,
}

/// A group without a limit has a scale of its own. All start at zero.
pub fn draw(title: &str, groups: &[Group]) -> String {
    let widest = |text: fn(&Bar) -> String| {
        groups.iter().flat_map(|group| &group.bars).map(|bar| svg::width(&text(bar))).fold(0.0, f64::max)
    };
    let axis = MARGIN + widest(Bar::label) + GAP;
    let reach = WIDTH - MARGIN - widest(|bar| bar.caption.clone()) - 2.0 * GAP - axis;
    let (mut y, mut body) = (svg::TITLE_Y, String::new());
    let shared_end = groups.iter().filter(|group| group.limit.is_some()).map(Group::end).fold(0.0, f64::max);
    for group @ Group { title, bars, limit } in groups {
        y += LINE * 1.5;
        body += &svg::text(MARGIN, y, "font-weight='bold'", &svg::shorten(title, 90));
        let (scale, top) = (reach / if limit.is_some() { shared_end } else { group.end() }, y + 6.0);
        for bar in bars {
            y += LINE;
            body += &bar.draw(axis, y, scale);
        }
        if let Some(x) = limit.map(|limit| axis + limit * scale) {
            body += &format!("<path class='ink' d='M{x:.1} {top} V{}' stroke-dasharray='3 3'/>\n", y + 6.0);
        }
    }
    svg::frame(title, y + MARGIN, &body)
}

impl Group {
    /// The largest value that its scale must hold.
    fn end(&self) -> f64 {
        let ends = self.bars.iter().map(|bar| bar.spread.map_or(bar.value, |(_, high)| high));
        ends.chain(self.limit).fold(1e-300, f64::max)
    }
}

impl Bar {
    fn label(&self) -> String {
        svg::shorten(&self.label, LONGEST_LABEL)
    }

    /// `y` is the baseline of its text.
    fn draw(&self, axis: f64, y: f64, scale: f64) -> String {
        let (top, length, colour) = (y - 13.0, (self.value * scale).max(1.0), self.colour);
        let whisker = |(low, high): (f64, f64)| {
            let (low, high, middle) = (axis + low * scale, axis + high * scale, y - 5.0);
            format!("<path class='ink' d='M{low:.1} {middle} m0 -4 v8 m0 -4 H{high:.1} m0 -4 v8'/>\n")
        };
        [
            svg::text(axis - GAP, y, "text-anchor='end'", &self.label()),
            format!("<rect x='{axis:.1}' y='{top}' width='{length:.1}' height='16' fill='{colour}'/>\n"),
            self.spread.map(whisker).unwrap_or_default(),
            svg::text(WIDTH - MARGIN, y, "text-anchor='end'", &self.caption),
        ]
        .concat()
    }
}
