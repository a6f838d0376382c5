import assert from "node:assert/strict";
import { readdirSync, readFileSync } from "node:fs";
import { test } from "node:test";
import { fileURLToPath } from "node:url";
import ts from "typescript";

const pathOf = (name: string) => fileURLToPath(new URL(name, import.meta.url));

/** What the built package exports, with each member as TYPE.NAME and each choice as TYPE="TEXT". */
function* publicNames(): Generator<string> {
  const folder = pathOf("../src/");
  const files = readdirSync(folder, { recursive: true, encoding: "utf8" })
    .filter((name) => name.endsWith(".d.ts") && !name.startsWith("gen"))
    .map((name) => folder + name);
  // Only our own files are read, so nothing that a class inherits from elsewhere is listed.
  const options = { module: ts.ModuleKind.NodeNext, noResolve: true, noLib: true, types: [] };
  const program = ts.createProgram(files, options);
  const checker = program.getTypeChecker();
  const source = program.getSourceFile(`${folder}index.d.ts`);
  const module = source && checker.getSymbolAtLocation(source);
  assert.ok(module);
  const isPublic = (declaration: ts.Declaration) =>
    !(ts.getCombinedModifierFlags(declaration) & ts.ModifierFlags.NonPublicAccessibilityModifier);

  for (const exported of checker.getExportsOfModule(module)) {
    yield exported.name;
    const type = checker.getDeclaredTypeOfSymbol(checker.getAliasedSymbol(exported));
    for (const choice of type.isUnion() ? type.types : [type]) {
      if (choice.isStringLiteral()) yield `${exported.name}="${choice.value}"`;
      for (const { name, declarations } of choice.getProperties()) {
        if (declarations?.some(isPublic) && !name.startsWith("#")) yield `${exported.name}.${name}`;
      }
    }
  }
}

test("the public names are the released ones", () => {
  const released = readFileSync(pathOf("../../released-names.txt"), "utf8").match(/\S+/g) ?? [];
  const found = [...new Set(publicNames())];
  const without = (names: string[], others: string[]) =>
    names.filter((name) => !others.includes(name)).join(" ");
  assert.equal(without(released, found), "", "a released name must keep working");
  assert.equal(without(found, released), "", "a new public name is listed in released-names.txt");
});
