# A line for each value in the chart's schema, with what it may hold.

.definitions as $definitions
| def resolved: if ."$ref" then $definitions[."$ref" | split("/") | last] else . end;
  def lines($name):
    resolved | if .properties then .properties | keys[] as $key | .[$key] | lines("\($name).\($key)")
      else "\($name | ltrimstr(".")) \(tojson)" end;
  lines("")
