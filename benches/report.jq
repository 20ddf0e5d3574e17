# Turns results.json into a table or a chart. $targets is targets.json.

def rounded: . * 100 | round / 100 | tostring;
def pad($width): . + " " * ([$width - length, 1] | max);

# Each result that has a target, with how much of that target it uses: 1 is exactly on it.
def scored:
  . as $results | $targets[0] | to_entries[] | select($results[.key])
  | .value + {id: .key, ratio: $results[.key].ratio}
  | .used = (if .most then .ratio / .most else .least / .ratio end)
  | .goal = (if .most then "≤ \(.most)" else "≥ \(.least)" end);

def table:
  (scored | (.id | pad(18)) + (.ratio | rounded + " x" | pad(9)) + (.goal | pad(8))
    + (if .used <= 1 then "met" else "MISSED" end | pad(8)) + .of),
  (to_entries[] | select($targets[0][.key] | not) | (.key | pad(18))
    + (.value.summary // "\(.value.ratio | rounded) x, no target"));

def chart:
  [scored] as $rows | ($rows | length * 26 + 56) as $height
  | "<svg xmlns='http://www.w3.org/2000/svg' width='720' height='\($height)' font-family='sans-serif' font-size='13'>",
    "<rect width='720' height='\($height)' fill='#fff'/>",
    "<text x='140' y='20' fill='#222'>Share of each target used; shorter is better</text>",
    ($rows | to_entries[] | (.key * 26 + 44) as $y | .value | ([.used, 1.3] | min * 300 | round) as $width
      | "<text x='130' y='\($y + 13)' text-anchor='end' fill='#222'>\(.id)</text>",
        "<rect x='140' y='\($y)' width='\($width)' height='18' fill='\(if .used <= 1 then "#2b6cb0" else "#c05621" end)'/>",
        "<text x='545' y='\($y + 13)' fill='#222'>\(.ratio | rounded) x, target \(.goal)</text>"),
    "<path d='M440 40V\($height - 12)' stroke='#222' stroke-dasharray='3'/>",
    "<text x='440' y='36' text-anchor='middle' fill='#555' font-size='11'>target</text>",
    "</svg>";
