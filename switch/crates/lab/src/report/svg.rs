//! What all charts share. A chart brings its own background, so it is legible on any page.

pub const WIDTH: f64 = 720.0;
pub const MARGIN: f64 = 16.0;
pub const LINE: f64 = 22.0;

/// From the palette of Okabe and Ito, which colour-blind readers can tell apart.
const COLOURS: [&str; 7] = ["#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#d55e00", "#999999"];
pub const WARNING: &str = COLOURS[5];

/// Inside a page these rules reach the whole page, hence the class.
const STYLE: &str = ".chart .ink { stroke: #1f2328; fill: none } .chart .grid { stroke: #8c959f; opacity: .3 } \
    .chart .faint { fill: #59636e; font-size: 12px } \
    @media screen and (prefers-color-scheme: dark) { .chart .paper { fill: #161b22 } \
    .chart text, .chart .faint { fill: #e6edf3 } .chart .ink { stroke: #e6edf3 } }";

pub fn colour(place: usize) -> &'static str {
    COLOURS[place % COLOURS.len()]
}

/// Text as it may stand in SVG or HTML, also within quotes.
pub fn escape(text: &str) -> String {
    let markup = [('&', "&amp;"), ('<', "&lt;"), ('>', "&gt;"), ('"', "&quot;"), ('\'', "&#39;")];
    let text = matip_common::text::printable(text.as_bytes());
    markup.into_iter().fold(text, |text, (mark, entity)| text.replace(mark, entity))
}

/// About how wide a text is set, since there is no font to ask.
pub fn width(text: &str) -> f64 {
    7.2 * text.chars().count() as f64
}

/// No more than so many characters of it.
pub fn shorten(text: &str, most: usize) -> String {
    match text.chars().nth(most) {
        Some(_) => text.chars().take(most - 1).chain(['…']).collect(),
        None => text.to_owned(),
    }
}

/// `y` is the baseline.
pub fn text(x: f64, y: f64, attributes: &str, text: &str) -> String {
    format!("<text x='{x:.1}' y='{y:.1}' {attributes}>{}</text>\n", escape(text))
}

/// The baseline of the title, below which a chart's `body` begins.
pub const TITLE_Y: f64 = MARGIN + LINE / 2.0;

pub fn frame(title: &str, height: f64, body: &str) -> String {
    format!(
        "<svg xmlns='http://www.w3.org/2000/svg' class='chart' role='img' width='{WIDTH}' height='{height}' \
         viewBox='0 0 {WIDTH} {height}' font-family='sans-serif' font-size='13' fill='#1f2328'>\n\
         <title>{}</title>\n<style>{STYLE}</style>\n\
         <rect class='paper' width='{WIDTH}' height='{height}' rx='6' fill='#ffffff'/>\n{}{body}</svg>\n",
        escape(title),
        text(MARGIN, TITLE_Y, "font-size='15' font-weight='bold'", &shorten(title, 80)),
    )
}
