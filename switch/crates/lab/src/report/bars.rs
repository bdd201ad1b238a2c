//! Draws groups of horizontal bars.

use plotters::element::{DashedPathElement, PathElement, Rectangle};
use plotters::style::text_anchor::{HPos, Pos, VPos};
use plotters::style::{Color, FontStyle};

use super::canvas::{self, INK, LINE, MARGIN, TITLE_Y, WIDTH, font, shorten, text_width};
pub use super::canvas::{Colour, GREEN, GREY, ORANGE, SKY};

const MAX_LABEL: usize = 34;
const GAP: i32 = 8;
/// The height of a group's title.
const HEADING: i32 = 33;

pub struct BarGroup {
    pub title: String,
    pub bars: Vec<Bar>,
    /// A value to mark with a dashed line. The groups that have one share a scale; any other has its own.
    pub limit: Option<f64>,
}

pub struct Bar {
    pub label: String,
    pub value: f64,
    /// The lowest and the highest repeat, drawn as a whisker.
    pub spread: Option<(f64, f64)>,
    pub caption: String,
    pub colour: Colour,
}

impl BarGroup {
    /// The largest value that the group's scale must hold.
    fn max(&self) -> f64 {
        let ends = self.bars.iter().map(|bar| bar.spread.map_or(bar.value, |(_, high)| high));
        ends.chain(self.limit).fold(1e-300, f64::max)
    }
}

/// Returns the chart as SVG. Every scale starts at zero.
pub fn draw(title: &str, groups: &[BarGroup]) -> String {
    let bars = || groups.iter().flat_map(|group| &group.bars);
    let left = MARGIN + GAP + bars().map(|bar| text_width(&shorten(&bar.label, MAX_LABEL))).fold(0, i32::max);
    let right = WIDTH - MARGIN - 2 * GAP - bars().map(|bar| text_width(&bar.caption)).fold(0, i32::max);
    let shared_max =
        groups.iter().filter(|group| group.limit.is_some()).map(BarGroup::max).fold(0.0, f64::max);
    let text = font(13.0, FontStyle::Normal, INK).pos(Pos::new(HPos::Right, VPos::Center));
    let height = TITLE_Y + HEADING * groups.len() as i32 + LINE * (bars().count() as i32 + 1);
    canvas::render(title, height, |canvas| {
        let mut y = TITLE_Y;
        for group in groups {
            y += HEADING;
            canvas.draw_text(&shorten(&group.title, 90), &font(13.0, FontStyle::Bold, INK), (MARGIN, y))?;
            let (max, top) = (if group.limit.is_some() { shared_max } else { group.max() }, y + LINE / 2);
            let x = |value: f64| left + ((value / max).clamp(0.0, 1.0) * f64::from(right - left)) as i32;
            for bar in &group.bars {
                y += LINE;
                canvas.draw_text(&shorten(&bar.label, MAX_LABEL), &text, (left - GAP, y))?;
                canvas.draw_text(&bar.caption, &text, (WIDTH - MARGIN, y))?;
                let corners = [(left, y - 8), (x(bar.value).max(left + 1), y + 8)];
                canvas.draw(&Rectangle::new(corners, bar.colour.filled()))?;
                if let Some((low, high)) = bar.spread {
                    let [low, high] = [low, high].map(|end| [y, y - 4, y + 4, y].map(|y| (x(end), y)));
                    canvas.draw(&PathElement::new([low, high].concat(), INK))?;
                }
            }
            if let Some(x) = group.limit.map(x) {
                canvas.draw(&DashedPathElement::new([(x, top), (x, y + LINE / 2)], 3, 3, INK))?;
            }
        }
        Ok(())
    })
}
