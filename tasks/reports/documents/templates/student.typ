// One page for each examinee. Places along a scale are shares of its length.
#let data = json(bytes(sys.inputs.data))
#let (ink, soft, blue, wash) = ("#1c2630", "#56616c", "#0a5c8f", "#eef3f7").map(rgb)
#let bar-colour = rgb("#56a8d8")
#let shades = ("#f1f4f7", "#dde4ea").map(rgb)

#set document(title: data.title)
#set text(font: data.fonts, size: data.size * 1pt, fill: ink, ligatures: false)
#set par(leading: 0.6em, spacing: 1.15em)
// student_pdf.py leaves room for the run's id to the right of this label.
#set page(paper: data.paper, margin: (x: 50pt, top: 46pt, bottom: 54pt), background: place(
  bottom + right,
  dx: -166pt,
  dy: -30pt,
  text(8pt, soft, data.run),
))

#let small(body) = text(0.82em, soft, body)
#let heading(body) = block(above: 1.9em, below: 0.9em, text(1.15em, blue, weight: "bold", body))
#let logo = if data.logo != none { image(data.logo, height: 3.4em, fit: "contain") }

#let banner(subtitle) = block(width: 100%, stroke: (bottom: 2pt + blue), inset: (bottom: 0.8em), grid(
  columns: (1fr, if logo == none { 0pt } else { 11em }),
  align: (horizon, horizon + right),
  column-gutter: 1em,
  [#text(1.45em, weight: "bold", data.title) \ #text(blue, subtitle)], logo,
))

#let facts(facts) = block(width: 100%, fill: wash, radius: 4pt, inset: 1em, above: 1.4em, {
  let (main, more) = (facts.slice(0, calc.min(3, facts.len())), facts.slice(calc.min(3, facts.len())))
  grid(
    columns: (auto,) * main.len(),
    column-gutter: 3.5em,
    row-gutter: 0.7em,
    ..if main.any(fact => fact.first() != "") { main.map(fact => small(fact.first())) },
    ..main.map(fact => text(1.7em, weight: "bold", fact.last())),
  )
  if more.len() > 0 { small(more.map(fact => fact.join(": ")).join("   ·   ")) }
})

#let band((lower, score, upper), y, size) = {
  let (width, half) = (100% * (upper - lower), 0.85 * size)
  place(dx: 100% * lower, dy: y - size / 2, rect(width: width, height: size, fill: bar-colour))
  let corners = ((0pt, -half), (half, 0pt), (0pt, half), (-half, 0pt))
  place(dx: 100% * score, dy: y, polygon(fill: ink, stroke: 0.8pt + white, ..corners))
}

#let shading(levels, y, height) = for (number, (_, from, to)) in levels.enumerate() {
  let fill = shades.at(calc.rem(number, 2))
  place(dx: 100% * from, dy: y, rect(width: 100% * (to - from), height: height, fill: fill))
  if number > 0 { place(dx: 100% * from, dy: y, rect(width: 0.6pt, height: height, fill: soft)) }
}

// It shrinks to fit its share of the scale, by a count of letters: measuring is slow.
#let level-name(name, share) = {
  let letters(text) = text.clusters().map(letter => if letter.len() > 2 { 1.6 } else { 1 }).sum(default: 0)
  let needed = calc.max(1, letters(name) / 1.7, ..name.split().map(letters))
  let size = calc.clamp(share * 495 / (0.66 * needed), 4, 0.9 * data.size)
  align(center + horizon, text(size * 1pt, name))
}

#let ruler(ruler) = {
  shading(ruler.levels, 0em, 5.2em)
  for (name, from, to) in ruler.levels.filter(level => level.first() != "") {
    place(dx: 100% * from, block(width: 100% * (to - from), height: 2.6em, level-name(name, to - from)))
  }
  for (label, at) in ruler.ticks {
    place(dx: 100% * at - 3em, dy: 5.6em, box(width: 6em, align(center, small(label))))
  }
}

#let area(area, levels) = (
  area.name,
  box(width: 100%, height: 1.7em, {
    shading(levels, 0em, 1.7em)
    if area.band != none { band(area.band, 0.85em, 0.7em) }
  }),
  area.result,
  area.standing,
)

#let part((name, earned, expected, observed-at, expected-at)) = (
  name,
  box(width: 100%, height: 0.9em, fill: wash, {
    place(rect(width: 100% * observed-at, height: 0.9em, fill: bar-colour))
    place(dx: 100% * expected-at - 1pt, dy: -0.2em, rect(width: 2pt, height: 1.3em, fill: ink))
  }),
  earned,
  expected,
)

#for person in data.pages {
  pagebreak(weak: true)
  banner(person.subtitle)
  let size = if person.name.clusters().len() > 32 { 1.25em } else { 1.8em }
  block(above: 1.4em, text(size, weight: "bold", person.name))
  if person.who != "" { block(text(soft, person.who)) }
  if person.introduction != "" { par(person.introduction) }
  facts(person.facts)
  if person.band != none {
    block(width: 100%, height: 6.5em, above: 1.4em, {
      ruler(person.ruler)
      band(person.band, if person.ruler.levels.first().first() == "" { 2.6em } else { 3.7em }, 1.1em)
    })
    block(small(person.key))
  }
  heading(person.meaning_heading)
  for sentence in person.sentences { par(sentence) }
  if person.areas.len() > 0 {
    heading(person.profile_heading)
    grid(
      columns: (26%, 1fr, auto, auto),
      align: horizon,
      column-gutter: 1em,
      row-gutter: 0.4em,
      ..for each in person.areas { area(each, person.ruler.levels) },
    )
    block(small(person.profile_key))
  }
  if person.parts.len() > 0 {
    heading(person.parts_heading)
    grid(
      columns: (40%, 1fr, auto, auto),
      align: (horizon, horizon, horizon + right, horizon + right),
      column-gutter: 1em,
      row-gutter: 0.75em,
      none, none, small(person.observed), small(person.expected),
      ..for each in person.parts { part(each) },
    )
    block(above: 1.1em, small(person.parts_key))
  }
  if person.closing != "" { block(above: 1.9em, person.closing) }
}
