//! The chart of the headline rows beside Fluent Bit.

use crate::report::Measured;

const TOP: usize = 40;
const ROW_HEIGHT: usize = 56;
const LONGEST_BAR: f64 = 380.0;

/// Writes `target/performance.svg`.
pub fn write(rows: &[Measured]) {
    let rates = |row: &Measured| {
        let theirs = row.theirs.expect("Fluent Bit runs every headline row");
        [row.ours, theirs].map(|cost| row.thousands_per(cost.cpu()))
    };
    let highest = rows.iter().flat_map(rates).fold(0.0, f64::max);
    let height = TOP + ROW_HEIGHT * rows.len();
    let mut svg = format!(
        "<svg xmlns='http://www.w3.org/2000/svg' width='800' height='{height}' font-family='sans-serif' font-size='13'>\n"
    );
    svg += "<rect width='100%' height='100%' fill='white'/>\n";
    svg += "<text x='10' y='22' font-weight='bold'>Thousand events a CPU-second</text>\n";
    for (index, measured) in rows.iter().enumerate() {
        let top = TOP + ROW_HEIGHT * index;
        let [ours, theirs] = rates(measured);
        svg += &format!("<text x='10' y='{}'>{}</text>\n", top + 25, measured.row.title);
        for (y, rate, colour, name) in
            [(top, ours, "#1f6f8b", "Millrace, two hops"), (top + 22, theirs, "#b0b7bd", "Fluent Bit, one hop")]
        {
            let width = LONGEST_BAR * rate / highest;
            svg += &format!("<rect x='240' y='{y}' width='{width:.0}' height='20' fill='{colour}'/>\n");
            svg += &format!("<text x='{:.0}' y='{}'>{rate:.0} {name}</text>\n", 246.0 + width, y + 15);
        }
    }
    std::fs::write(millrace_e2e::repository().join("target/performance.svg"), svg + "</svg>\n").unwrap();
}
