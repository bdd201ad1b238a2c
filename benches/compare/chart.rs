//! Groups of horizontal bars, as SVG. A chart brings its own background, so it is legible on any page.

use std::fmt::Write;

const WIDTH: usize = 720;
const MARGIN: usize = 16;
const LINE: usize = 22;
/// Where the bars start, and the length of the longest.
const AXIS: f64 = 100.0;
const REACH: f64 = 500.0;
const DARK: &str = "@media (prefers-color-scheme: dark) \
    { .paper { fill: #161b22 } text { fill: #e6edf3 } path { stroke: #e6edf3 } }";

pub struct Group {
    pub title: String,
    pub bars: Vec<Bar>,
}

pub struct Bar {
    pub label: String,
    pub value: f64,
    /// The lowest and the highest repeat.
    pub spread: (f64, f64),
    pub caption: String,
    pub colour: &'static str,
}

/// Each group has a scale of its own, from zero. No text may hold markup.
pub fn draw(title: &str, groups: &[Group]) -> String {
    let mut y = MARGIN + LINE / 2;
    let mut body = format!("<text x='{MARGIN}' y='{y}' font-size='15' font-weight='bold'>{title}</text>\n");
    for Group { title, bars } in groups {
        y += LINE * 3 / 2;
        let _ = writeln!(body, "<text x='{MARGIN}' y='{y}' font-weight='bold'>{title}</text>");
        let scale = REACH / bars.iter().map(|bar| bar.spread.1).fold(f64::MIN_POSITIVE, f64::max);
        for bar in bars {
            y += LINE;
            body += &bar.draw(y, scale);
        }
    }
    let height = y + MARGIN;
    format!(
        "<svg xmlns='http://www.w3.org/2000/svg' role='img' width='{WIDTH}' height='{height}' \
         viewBox='0 0 {WIDTH} {height}' font-family='sans-serif' font-size='13' fill='#1f2328'>\n\
         <title>{title}</title>\n<style>{DARK}</style>\n\
         <rect class='paper' width='{WIDTH}' height='{height}' rx='6' fill='#ffffff'/>\n{body}</svg>\n"
    )
}

impl Bar {
    /// `y` is the baseline of its text.
    fn draw(&self, y: usize, scale: f64) -> String {
        let Bar { label, caption, colour, .. } = self;
        let (length, low, high) =
            (self.value * scale, AXIS + self.spread.0 * scale, AXIS + self.spread.1 * scale);
        let (top, middle, before, after) = (y - 13, y - 5, AXIS - 8.0, WIDTH - MARGIN);
        format!(
            "<text x='{before}' y='{y}' text-anchor='end'>{label}</text>\n\
             <rect x='{AXIS}' y='{top}' width='{length:.1}' height='16' fill='{colour}'/>\n\
             <path d='M{low:.1} {middle} m0 -4 v8 m0 -4 H{high:.1} m0 -4 v8' fill='none' stroke='#1f2328'/>\n\
             <text x='{after}' y='{y}' text-anchor='end'>{caption}</text>\n"
        )
    }
}
