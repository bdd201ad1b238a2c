//! Lines and dots over two axes, as SVG.

use super::axis::{Axis, Scale};
use super::document::Block;
use super::svg;
use super::svg::{LINE, MARGIN, WIDTH};

const LEFT: f64 = 72.0;
const RIGHT: f64 = WIDTH - 32.0;
const HEIGHT: f64 = 210.0;
const KEY_WIDTH: f64 = 30.0;

pub struct Chart<'a> {
    title: String,
    x: (Scale, &'a str),
    y: (Scale, &'a str),
    series: Vec<Series>,
    bands: Vec<Band>,
}

pub struct Series {
    pub label: String,
    pub colour: &'static str,
    pub style: Style,
    pub points: Vec<[f64; 2]>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Style {
    Solid,
    Dashed,
    Dots,
    /// A line with a dot on each point.
    Dotted,
}

/// A shaded stretch of the x axis. Without width it is a line.
pub struct Band {
    pub label: String,
    pub from: f64,
    pub to: f64,
}

impl Series {
    /// `place` chooses the colour.
    pub fn new(label: impl Into<String>, place: usize, style: Style, points: Vec<[f64; 2]>) -> Series {
        Series { label: label.into(), colour: svg::colour(place), style, points }
    }

    fn draw(&self, points: &[[f64; 2]]) -> String {
        let colour = self.colour;
        let mut body = String::new();
        if self.style != Style::Dots {
            let path: Vec<_> = points.iter().map(|[x, y]| format!("{x:.1},{y:.1}")).collect();
            let dashes = if self.style == Style::Dashed { " stroke-dasharray='6 4'" } else { "" };
            body += &format!(
                "<polyline points='{}' fill='none' stroke='{colour}' stroke-width='2' stroke-linejoin='round'{dashes}/>\n",
                path.join(" ")
            );
        }
        if matches!(self.style, Style::Dots | Style::Dotted) {
            let dot = |[x, y]: &[f64; 2]| format!("<circle cx='{x:.1}' cy='{y:.1}' r='3'/>");
            body += &format!(
                "<g fill='{colour}' opacity='.75'>{}</g>\n",
                String::from_iter(points.iter().map(dot))
            );
        }
        body
    }
}

impl<'a> Chart<'a> {
    /// Each axis comes with its caption.
    pub fn new(
        title: impl Into<String>,
        x: (Scale, &'a str),
        y: (Scale, &'a str),
        series: Vec<Series>,
    ) -> Self {
        Chart { title: title.into(), x, y, series, bands: Vec::new() }
    }

    pub fn shading(self, bands: impl IntoIterator<Item = Band>) -> Self {
        Chart { bands: bands.into_iter().collect(), ..self }
    }

    /// An empty one, if there is nothing to draw.
    pub fn block(self) -> Block {
        let is_blank = self.series.iter().all(|series| series.points.is_empty());
        Block::Chart(if is_blank { String::new() } else { self.draw() })
    }

    fn draw(&self) -> String {
        let values =
            |side: usize| self.series.iter().flat_map(|series| &series.points).map(move |at| at[side]);
        let (x, y) = (Axis::over(self.x.0, values(0)), Axis::over(self.y.0, values(1)));
        let top = svg::TITLE_Y + LINE * 1.75;
        let bottom = top + HEIGHT;
        let (across, up) = (|place| LEFT + place * (RIGHT - LEFT), |place| bottom - place * HEIGHT);

        let mut body = svg::text(MARGIN, svg::TITLE_Y + LINE - 2.0, "class='faint'", self.y.1);
        for (place, label) in y.ticks() {
            body += &format!("<path class='grid' d='M{LEFT} {:.1} H{RIGHT}'/>\n", up(place));
            body += &svg::text(LEFT - 8.0, up(place) + 4.0, "class='faint' text-anchor='end'", &label);
        }
        for (place, label) in x.ticks() {
            body += &format!("<path class='grid' d='M{:.1} {top} V{}'/>\n", across(place), bottom + 4.0);
            body += &svg::text(across(place), bottom + 18.0, "class='faint' text-anchor='middle'", &label);
        }
        body += &svg::text(across(0.5), bottom + 36.0, "class='faint' text-anchor='middle'", self.x.1);
        let mut labelled_up_to = 0.0;
        for Band { label, from, to } in &self.bands {
            let Some((from, to)) = x.place(*from).map(across).zip(x.place(*to).map(across)) else { continue };
            let (width, opacity) = if to - from < 2.0 { (2.0, 0.5) } else { (to - from, 0.16) };
            body += &format!(
                "<rect x='{from:.1}' y='{top}' width='{width:.1}' height='{HEIGHT}' fill='#8c959f' opacity='{opacity}'/>\n"
            );
            // A label that would run into the one before it is left out.
            let label = svg::shorten(label, 30);
            let start = from.min(RIGHT - svg::width(&label));
            if start >= labelled_up_to {
                body += &svg::text(start, top - 5.0, "class='faint'", &label);
                labelled_up_to = start + svg::width(&label);
            }
        }
        // The first lies on top.
        for series in self.series.iter().rev() {
            let place = |at: &[f64; 2]| Some([across(x.place(at[0])?), up(y.place(at[1])?)]);
            body += &series.draw(&series.points.iter().filter_map(place).collect::<Vec<_>>());
        }
        let end = self.legend(bottom + 36.0, &mut body);
        svg::frame(&self.title, end + MARGIN, &body)
    }

    /// Starts below the baseline `y`, and returns the last one.
    fn legend(&self, mut y: f64, body: &mut String) -> f64 {
        let mut x = WIDTH;
        for series in self.series.iter().filter(|series| !series.label.is_empty()) {
            let label = svg::shorten(&series.label, 80);
            let width = KEY_WIDTH + svg::width(&label);
            if x + width > WIDTH - MARGIN {
                (x, y) = (LEFT, y + LINE - 2.0);
            }
            *body += &series.draw(&[[x + 3.0, y - 4.0], [x + KEY_WIDTH - 8.0, y - 4.0]]);
            *body += &svg::text(x + KEY_WIDTH, y, "", &label);
            x += width + 20.0;
        }
        y
    }
}
