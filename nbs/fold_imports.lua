-- In the book, a cell of imports starts folded.
function CodeBlock(block)
  if block.classes:includes("cell-code") and (block.text:match("^import ") or block.text:match("^from ")) then
    local open = pandoc.RawBlock("html", '<details class="code-fold"><summary>Imports</summary>')
    return { open, block, pandoc.RawBlock("html", "</details>") }
  end
end
