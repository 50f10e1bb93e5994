// Turns a cell into the body of an async function whose top-level names are globals. So they last
// from cell to cell, and a later cell may declare them again. Every line keeps its number.
'use strict'
const acorn = require('/usr/share/nodejs/acorn')

// HOOKS names the function's one parameter: {hold, holdEach, lock, meta}.
const HOOKS = '$cell'
const SCOPES = new Set(['FunctionDeclaration', 'FunctionExpression', 'ArrowFunctionExpression', 'StaticBlock'])

function parse(code) {
  return acorn.parse(code, {
    ecmaVersion: 'latest', locations: true, allowAwaitOutsideFunction: true, allowImportExportEverywhere: true,
  })
}

function namesOf(pattern) {
  switch (pattern?.type) {
    case 'Identifier': return [pattern.name]
    case 'ObjectPattern': return pattern.properties.flatMap((property) => namesOf(property.value ?? property))
    case 'ArrayPattern': return pattern.elements.flatMap(namesOf)
    case 'RestElement': return namesOf(pattern.argument)
    case 'AssignmentPattern': return namesOf(pattern.left)
    default: return []
  }
}

function importOf(node) {
  const exported = ({ type, imported }) =>
    type === 'ImportNamespaceSpecifier' ? null : (imported?.name ?? imported?.value ?? 'default')
  return {
    source: node.source.value,
    attributes: Object.fromEntries((node.attributes ?? []).map(({ key, value }) => [key.name ?? key.value, value.value])),
    bindings: node.specifiers.map((specifier) => [specifier.local.name, exported(specifier)]),
  }
}

class Rewriting {
  edits = []
  names = []
  imports = []
  functions = []

  constructor(code) {
    this.code = code
  }

  insert(at, text) {
    this.edits.push({ start: at, end: at, text })
  }

  // replace puts text, and then blanks, in place of a span.
  replace(start, end, text) {
    this.edits.push({ start, end, text: text + this.code.slice(start, end).replace(/[^\r\n]/g, ' ').replace(/^ */, (run) => run.slice(text.length)) })
  }

  statement(node, isLast) {
    if (node.type.startsWith('Export')) { // nothing imports a cell
      const declared = node.declaration
      const isNamed = declared?.type.endsWith('Declaration') && declared.id !== null
      const words = /^export(\s+default\b)?/.exec(this.code.slice(node.start, node.end))[0]
      this.replace(node.start, declared ? node.start + words.length : node.end, declared && !isNamed ? ';0,' : ';')
      if (isNamed) this.statement(declared, false)
      else if (declared) this.visit(declared, node)
    } else if (node.type === 'ImportDeclaration') {
      this.imports.push(importOf(node))
      this.replace(node.start, node.end, ';')
    } else if (node.type === 'FunctionDeclaration') { // hoisted, so it is made before the body runs
      this.names.push(node.id.name)
      this.functions.push(this.hoisted(node))
      this.replace(node.start, node.end, ';')
    } else if (node.type === 'ClassDeclaration') {
      this.names.push(node.id.name)
      this.insert(node.start, `${node.id.name}=`)
      this.visit(node)
      this.insert(node.end, ';')
    } else if (node.type === 'VariableDeclaration' && !node.kind.includes('using')) {
      this.declaration(node)
    } else if (node.type === 'ExpressionStatement' && isLast) {
      this.insert(node.start, ';return ')
      this.visit(node)
    } else {
      this.visit(node)
    }
  }

  // hoisted gives a function without its name, which would be a constant within it, and hide the global.
  hoisted(node) {
    const inner = new Rewriting(this.code)
    inner.replace(node.id.start, node.id.end, '')
    inner.visit(node)
    return { name: node.id.name, start: node.loc.start, text: inner.text(node.start, node.end), source: this.code.slice(node.start, node.end) }
  }

  // declaration makes assignments of it.
  declaration(node, parent) {
    const isTarget = parent?.left === node
    const names = node.declarations.flatMap(({ id }) => namesOf(id))
    this.names.push(...names)
    this.replace(node.start, node.start + node.kind.length, isTarget ? '' : '0,')
    for (const declarator of node.declarations) {
      this.visit(declarator)
      if (!declarator.init && node.kind === 'let') this.insert(declarator.end, '=void 0')
    }
    if (node.kind === 'const') this.insert(node.end, `;${HOOKS}.lock(${JSON.stringify(names)});`)
    else if (!isTarget && parent?.init !== node && this.code[node.end - 1] !== ';') this.insert(node.end, ';')
  }

  visit(node, parent, isNested = false) {
    if (node.type === 'VariableDeclaration' && node.kind === 'var' && !isNested) return this.declaration(node, parent)
    if (node.type === 'MetaProperty' && node.meta.name === 'import') return this.replace(node.start, node.end, `${HOOKS}.meta`)
    const isHeld = node.type === 'AwaitExpression' && !isNested
    if (isHeld) this.insert(node.start + 'await'.length, ` ${HOOKS}.hold(`)
    const isEachHeld = node.type === 'ForOfStatement' && node.await && !isNested
    if (isEachHeld) this.insert(node.right.start, ` ${HOOKS}.holdEach((`)
    for (const child of Object.values(node).flat()) {
      if (child instanceof acorn.Node) this.visit(child, node, isNested || SCOPES.has(node.type))
    }
    if (isHeld) this.insert(node.end, ')')
    if (isEachHeld) this.insert(node.right.end, '))')
  }

  text(at = 0, end = this.code.length) {
    let text = ''
    for (const edit of this.edits.sort((a, b) => a.start - b.start)) {
      text += this.code.slice(at, edit.start) + edit.text
      at = edit.end
    }
    return text + this.code.slice(at, end)
  }
}

// A cell that is all in braces is an object, if it can be.
function withObjectInParentheses(code) {
  try {
    if (/^\s*\{/.test(code) && /\}\s*$/.test(code) && parse(`(${code})`)) return `(${code})`
  } catch {}
  return code
}

// rewrite gives the function's body, the names that it needs, and what must be imported and made first.
function rewrite(code) {
  code = withObjectInParentheses(code.replace(/^#!/, '//'))
  const statements = parse(code).body.filter(({ type }) => type !== 'EmptyStatement')
  const rewriting = new Rewriting(code)
  statements.forEach((node, i) => rewriting.statement(node, i === statements.length - 1))
  const { names, imports, functions } = rewriting
  return { body: rewriting.text(), names, imports, functions, isStrict: statements[0]?.directive === 'use strict' }
}

module.exports = { HOOKS, rewrite }
