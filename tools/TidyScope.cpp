// A plugin that keeps clang-tidy out of system headers.
//
// clang-tidy 21 matches every check against all of MLIR and the standard
// library, and then throws those findings away. That is nine tenths of its
// time. Drop this file with a clang-tidy that skips them by itself.

#include <clang/AST/ASTConsumer.h>
#include <clang/AST/ASTContext.h>
#include <clang/Basic/SourceManager.h>
#include <clang/Frontend/FrontendPluginRegistry.h>

using namespace clang;

namespace {

struct NarrowScope : ASTConsumer {
  void HandleTranslationUnit(ASTContext &context) override {
    std::vector<Decl *> own;
    // What comes from a precompiled header is not even read.
    for (Decl *declaration : context.getTranslationUnitDecl()->noload_decls())
      if (SourceLocation place = declaration->getLocation();
          place.isValid() &&
          !context.getSourceManager().isInSystemHeader(place))
        own.push_back(declaration);
    context.setTraversalScope(own);
  }
};

struct NarrowScopeAction : PluginASTAction {
  std::unique_ptr<ASTConsumer> CreateASTConsumer(CompilerInstance &,
                                                 StringRef) override {
    return std::make_unique<NarrowScope>();
  }
  bool ParseArgs(const CompilerInstance &,
                 const std::vector<std::string> &) override {
    return true;
  }
  ActionType getActionType() override { return AddBeforeMainAction; }
};

const FrontendPluginRegistry::Add<NarrowScopeAction>
    kRegistration("narrow-scope", "");

} // namespace
