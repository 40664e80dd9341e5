package headrace.spark

import org.apache.spark.sql.catalyst.{InternalRow, TableIdentifier}
import org.apache.spark.sql.catalyst.analysis._
import org.apache.spark.sql.catalyst.expressions.{Alias, AttributeReference, Literal}
import org.apache.spark.sql.catalyst.plans.logical._
import org.apache.spark.sql.catalyst.trees.TreeNode
import org.apache.spark.sql.catalyst.util.StringUtils
import org.apache.spark.sql.execution.command.{CreateSQLFunctionCommand, CreateViewCommand}
import org.apache.spark.sql.types.StringType
import org.apache.spark.unsafe.types.UTF8String

object Renaming {
  private val InCatalog = """(?s)/\* in the catalog (\S+) \*/.*""".r

  /** Spark keeps a view or function as text. Its names are those of the catalog it was made in. */
  def catalogOf(text: String): Option[String] = Some(text).collect { case InCatalog(catalog) => catalog }
}

/**
 * Puts Spark's names into a statement that has just been parsed. Spark's own `transform` would
 * miss many, as commands keep plans in fields that are not their children.
 */
class Renaming(names: Names) {
  def of[T](parsed: T): T = walk(parsed).asInstanceOf[T]

  private def walk(value: Any): Any = value match {
    case UnresolvedAlias(call @ Current(name), _) => Alias(Literal(name), s"${call.nameParts.head}()")()
    case Current(name) => Literal(name)
    case node: TreeNode[_] => answer(node).getOrElse(renamed(withFields(node)(walk)))
    case TableIdentifier(table, Some(schema), catalog) =>
      names.ofTable(catalog.toSeq :+ schema :+ table) match {
        case Seq(Names.SparkCatalog, database, _) => TableIdentifier(table, Some(database))
        case _ => value
      }
    case Some(inner) => unlessSame(value, Seq(inner))(parts => Some(parts.head))
    case (first, second) => unlessSame(value, Seq(first, second))(parts => (parts(0), parts(1)))
    case (first, second, third) =>
      unlessSame(value, Seq(first, second, third))(parts => (parts(0), parts(1), parts(2)))
    case items: Seq[_] => unlessSame(value, items)(identity)
    case _ => value
  }

  private def renamed(node: TreeNode[_]): Any = node match {
    case column: UnresolvedAttribute if column.nameParts.size > 3 =>
      UnresolvedAttribute(names.ofColumn(column.nameParts))
    case _: UnresolvedRelation | _: UnresolvedTable | _: UnresolvedView | _: UnresolvedTableOrView |
        _: UnresolvedIdentifier | _: UnresolvedFunction | _: UnresolvedTableValuedFunction =>
      withName(node)(names.ofTable)
    case _: RenameTable => withName(node)(names.ofTable(_).dropWhile(_ == Names.SparkCatalog))
    case _: UnresolvedNamespace => withName(node)(names.ofSchema)
    case view: CreateView => view.copy(originalText = view.originalText.map(withCatalog))
    case view: CreateViewCommand => view.copy(originalText = view.originalText.map(withCatalog))
    case view: AlterViewAs => view.copy(originalText = withCatalog(view.originalText))
    case cache: CacheTableAsSelect => cache.copy(originalText = withCatalog(cache.originalText))
    case function: CreateUserDefinedFunction => function.copy(
      exprText = function.exprText.map(withCatalog), queryText = function.queryText.map(withCatalog))
    case function: CreateSQLFunctionCommand => function.copy(
      exprText = function.exprText.map(withCatalog), queryText = function.queryText.map(withCatalog))
    case SetCatalogAndNamespace(schema: UnresolvedNamespace) => assume(schema); node
    case _ => node.nodeName match {
      case "UnresolvedFunctionName" | "UnresolvedFunc" => withName(node)(names.ofTable)
      case "SetNamespaceCommand" => withName(node)(use)
      case "PlanWithUnresolvedIdentifier" => withFields(node)(renamingLater)
      case _ => node
    }
  }

  /** IDENTIFIER(...) builds its part of the plan only once the name is known. */
  private def renamingLater(field: Any): Any = field match {
    case _: Seq[_] => field
    case build: Function1[Any, Any] @unchecked => (name: Any) => walk(build(name))
    case build: Function2[Any, Any, Any] @unchecked => (name: Any, rest: Any) => walk(build(name, rest))
    case _ => field
  }

  private def use(schema: Seq[String]): Seq[String] = names.databaseOf(schema).fold(schema) { database =>
    names.assume(database)
    Seq(database)
  }

  private def assume(schema: UnresolvedNamespace): Unit = schema.multipartIdentifier match {
    case Seq(Names.SparkCatalog, database) => names.assume(database)
    case _ =>
  }

  /** Spark would answer these with the names of its databases. */
  private def answer(node: TreeNode[_]): Option[LogicalPlan] = {
    def rows(column: String, values: Seq[String]) = {
      val pattern = node.productIterator.collectFirst { case Some(text: String) => text }
      val shown = pattern.fold(values)(StringUtils.filterPattern(values, _))
      val output = Seq(AttributeReference(column, StringType)())
      LocalRelation(output, shown.map(each => InternalRow(UTF8String.fromString(each))))
    }
    node.nodeName match {
      case "ShowCatalogsCommand" => Some(rows("catalog", names.catalogs.toSeq))
      case "ShowNamespaces" | "ShowNamespacesCommand" =>
        val asked = node.productIterator.collectFirst { case in: UnresolvedNamespace => in }
        val catalog = asked.flatMap(_.multipartIdentifier.headOption).getOrElse(names.catalog)
        Some(catalog).filter(names.catalogs.contains(_)).map { catalog =>
          rows("databaseName", names.schemasIn(catalog).toSeq)
        }
      case _ => None
    }
  }

  private object Current {
    def unapply(call: UnresolvedFunction): Option[String] =
      call.nameParts.mkString(".").toLowerCase match {
        case "current_catalog" => Some(names.catalog)
        case "current_schema" | "current_database" => Some(names.schema)
        case _ => None
      }
  }

  private def withCatalog(query: String) = s"/* in the catalog ${names.catalog} */ $query"

  /** A node's name is its first field that is a list of texts. */
  private def withName(node: TreeNode[_])(rename: Seq[String] => Seq[String]): TreeNode[_] = {
    val name = node.productIterator.collectFirst { case parts @ Seq(_: String, _*) => parts }
    withFields(node) {
      case parts: Seq[String] @unchecked if name.exists(_ eq parts) => rename(parts)
      case field => field
    }
  }

  private def withFields(node: TreeNode[_])(change: Any => Any): TreeNode[_] = {
    val before = node.productIterator.toList
    val after = before.map(change)
    if (areSame(before, after)) node
    else node.makeCopy(after.map(_.asInstanceOf[AnyRef]).toArray).asInstanceOf[TreeNode[_]]
  }

  private def unlessSame(whole: Any, parts: Seq[Any])(rebuild: Seq[Any] => Any): Any = {
    val walked = parts.map(walk)
    if (areSame(parts, walked)) whole else rebuild(walked)
  }

  private def areSame(before: Seq[Any], after: Seq[Any]) =
    before.corresponds(after)(_.asInstanceOf[AnyRef] eq _.asInstanceOf[AnyRef])
}
