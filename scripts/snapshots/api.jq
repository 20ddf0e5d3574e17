# A line for each public item in rustdoc's JSON. A form that is not known here is an error, never a gap.

def wrap($open; $close): if length == 0 then "" else $open + join(", ") + $close end;
def prefix($text): if . == null or . == "" then "" else $text + . end;
def when($text): if . then $text else "" end;

# A type, a path or a bound. They nest, and jq has no mutual recursion.
def show:
  def arguments:
    if . == null then ""
    elif .parenthesized then .parenthesized | "(\(.inputs | map(show) | join(", ")))" + (.output | show | prefix(" -> "))
    else .angle_bracketed | (.args | map(.lifetime // (.type | show)))
      + (.constraints | map(.name + (.binding | if .constraint then ": " + (.constraint | map(show) | join(" + "))
          else " = " + (.equality.type // error("unknown constraint") | show) end))) | wrap("<"; ">")
    end;
  if . == null then ""
  elif has("path") then (.path | split("::") | last) + (.args | arguments)
  elif .resolved_path then .resolved_path | show
  elif .generic or .primitive or .outlives then .generic // .primitive // .outlives
  elif .trait_bound then .trait_bound | (.modifier == "maybe" | when("?")) + (.trait | show)
  elif .use then "use<\(.use | map(.[]) | join(", "))>"
  elif .borrowed_ref then .borrowed_ref | "&" + (.lifetime | when("\(.) ")) + (.is_mutable | when("mut ")) + (.type | show)
  elif .tuple then "(\(.tuple | map(show) | join(", ")))"
  elif .slice then "[\(.slice | show)]"
  elif .array then "[\(.array.type | show); \(.array.len)]"
  elif .impl_trait then "impl " + (.impl_trait | map(show) | join(" + "))
  elif .dyn_trait then "dyn " + (.dyn_trait | (.traits | map(.trait | show)) + [.lifetime | values] | join(" + "))
  elif .qualified_path then .qualified_path | "\(.self_type | show)::\(.name)"
  elif .function_pointer then .function_pointer.sig | "fn" + ({parenthesized: (.inputs |= map(.[1]))} | arguments)
  else error("unknown type \(.)")
  end;

def bounds: map(show) | join(" + ") | prefix(": ");
def parameters:
  .params | map(select(.kind.type.is_synthetic | not)
    | .name + (.kind.type.bounds // [] | bounds) + (.kind.type.default | show | prefix(" = "))) | wrap("<"; ">");
def predicates: .where_predicates | map(.bound_predicate | (.type | show) + (.bounds | bounds)) | wrap(" where "; "");

.index as $index
| def items: .[] | values | $index[tostring] | values;
  def fields: (.plain.fields // .struct.fields // .tuple)? // [];
  def is_auto: .is_synthetic and (.trait.path | IN("Send", "Sync") | not);

  # The lines of an item that is known as $name, and of all that it holds.
  def lines($name):
    def members: items | lines("\($name)::\(.name)");
    (.attrs | any(. == "non_exhaustive") | when(" (non-exhaustive)")) as $open
    | (.inner | keys[0]) as $kind | .inner[$kind]
    | if $kind == "module" then
        .items | items | if .inner.use then .inner.use | .name as $alias | [.id] | items | lines("\($name)::\($alias)")
          else lines("\($name)::\(.name)") end
      elif $kind == "struct" or $kind == "enum" then
        "\($name) \($kind)\(.generics | parameters + predicates)\($open)\(.kind.plain?.has_stripped_fields | when(" (private fields)"))",
        (.variants // (.kind | fields) | members),
        (.impls | items | .inner.impl | select((.blanket_impl or is_auto) | not)
          | (.generics | parameters + predicates) as $generics
          | if .trait then "\($name) impl \(.is_negative | when("!"))\(.trait | show)\($generics | prefix(" for "))"
            else .items | members + ($generics | prefix(" in impl")) end)
      elif $kind == "variant" then "\($name) variant\($open)", (.kind | fields | members)
      elif $kind == "trait" then "\($name) trait\(.generics | parameters)\(.bounds | bounds)", (.items | members)
      elif $kind == "function" then
        "\($name) \(.header.is_const | when("const "))\(.header.is_async | when("async "))fn\(.generics | parameters)"
        + "(\(.sig.inputs | map(.[1] | show) | join(", ")))\(.sig.output | show | prefix(" -> "))\(.generics | predicates)"
        + (.has_body | not | when(" (required)"))
      elif $kind == "struct_field" then "\($name) field: \(show)"
      elif $kind == "type_alias" then "\($name) type\(.generics | parameters) = \(.type | show)"
      elif $kind == "assoc_type" then "\($name) type\(.bounds | bounds)"
      elif $kind == "assoc_const" or $kind == "constant" then "\($name) const: \(.type | show)\(.value | prefix(" = "))"
      else error("unknown item \($name): \($kind)")
      end;

  [[.root] | items | lines("") | ltrimstr("::")] | unique[]
